//! The bucket that holds staging files: S3, GCS, Azure or a local folder.

mod disk;
mod error;
mod gcs;
mod lent;
mod open;
mod sas;
#[cfg(test)]
mod tests;

use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use futures::{Stream, StreamExt, TryStreamExt};
use object_store::aws::{AwsCredential, AwsCredentialProvider};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::Handle;

use crate::aws::Sts;
use crate::deadline;

pub use disk::is_disk_full;
pub use error::{StoreError, StoreErrorKind};
pub use lent::{Lender, Login};
pub(crate) use open::validate;

/// How often a conditional write is sent while the store says that another one is under way.
const CREATE_ATTEMPTS: u32 = 5;

#[derive(Clone)]
pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    /// The folder, if the bucket is one.
    folder: Option<PathBuf>,
    /// Its URL without credentials.
    name: String,
    origin: Origin,
}

/// What is needed to tell a warehouse how to read from it.
#[derive(Clone)]
enum Origin {
    Folder,
    S3(AwsCredentialProvider, Arc<Sts>),
    Gcs,
    Azure { account: String, sas: Option<String>, key: Option<String> },
}

/// How a warehouse reads the bucket. `root` is the bucket or container and the prefix, with no slash at its end.
pub enum Access {
    Folder,
    S3 { root: String, credential: Arc<AwsCredential> },
    Gcs { root: String },
    Azure { account: String, root: String, sas: Option<String>, key: Option<String> },
}

/// An entry of a listing.
pub struct Listed {
    pub path: String,
    /// Microseconds since 1970.
    pub modified_at: i64,
    pub size: u64,
    /// It changes whenever the object does. Not every store gives one.
    pub etag: Option<String>,
}

impl Bucket {
    pub fn is_gcs(&self) -> bool {
        matches!(self.origin, Origin::Gcs)
    }

    pub fn is_azure(&self) -> bool {
        matches!(self.origin, Origin::Azure { .. })
    }

    /// The credentials are this process's own, and may be good for minutes only.
    pub async fn access(&self) -> Result<Access> {
        let is_short = ["s3://", "s3a://", "gs://", "az://", "azure://", "file://"]
            .iter()
            .any(|scheme| self.name.starts_with(scheme));
        anyhow::ensure!(
            is_short,
            "a warehouse cannot be pointed at {}; write the storage URL as s3://, gs:// or az://",
            self.name
        );
        let root = self.name.split_once("://").map_or("", |(_, root)| root).trim_end_matches('/').to_owned();
        Ok(match self.origin.clone() {
            Origin::Folder => Access::Folder,
            Origin::S3(provider, _) => {
                Access::S3 { root, credential: provider.get_credential().await.map_err(sorted)? }
            }
            Origin::Gcs => Access::Gcs { root },
            Origin::Azure { account, sas, key } => Access::Azure { account, root, sas, key },
        })
    }

    /// As [`Bucket::access`], with no permanent key, as a warehouse keeps the text of its statements. What takes a
    /// key's place is good for at least 30 minutes. A session's keys and the config's SAS are passed on as they are.
    pub async fn access_for_statements(&self) -> Result<Access> {
        Ok(match (self.access().await?, &self.origin) {
            (Access::S3 { root, credential }, Origin::S3(_, sts)) => {
                let credential = sts.temporary(credential).await.with_context(|| {
                    format!(
                        "cannot get temporary keys for {}, and its permanent key is never put in a statement; let the \
                         warehouse read it by itself, with Snowflake's `storage_integration` or `stage`, or with \
                         Redshift's `iam_role`",
                        self.name
                    )
                })?;
                Access::S3 { root, credential }
            }
            (Access::Azure { account, root, sas: None, key: Some(key) }, _) => {
                let container = root.split('/').next().unwrap_or_default();
                let signed = sas::for_reading(&account, container, &key, chrono::Utc::now())?;
                Access::Azure { account, root, sas: Some(signed), key: None }
            }
            (Access::Azure { account, root, sas, .. }, _) => Access::Azure { account, root, sas, key: None },
            (other, _) => other,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// As Spark and its kin spell it, with no slash at its end.
    pub fn hadoop_url(&self) -> String {
        let name = self.name.trim_end_matches('/');
        match (&self.origin, name.split_once("://")) {
            (Origin::Azure { account, .. }, Some(("az" | "azure", root))) => {
                let (container, prefix) = root.split_at(root.find('/').unwrap_or(root.len()));
                format!("abfss://{container}@{account}.dfs.core.windows.net{prefix}")
            }
            _ => name.to_owned(),
        }
    }

    fn locate(&self, path: &str) -> Result<Path> {
        // Parsing refuses `..`, so a path from a notice cannot leave the folder.
        let relative = Path::parse(path)?;
        match &self.folder {
            Some(folder) => {
                let real = match folder.canonicalize() {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => folder.clone(),
                    real => real.with_context(|| format!("cannot open {}", folder.display()))?,
                };
                Ok(Path::from_absolute_path(real.join(relative.as_ref()))?)
            }
            None => Ok(relative),
        }
    }

    /// When this returns, the whole object is durable; until then none of it is visible.
    pub async fn put(&self, path: &str, bytes: Bytes) -> Result<()> {
        self.write(path, bytes, PutMode::Overwrite).await.map(drop)
    }

    /// As [`Bucket::put`], but false if the object exists, which then stays as it is.
    pub async fn create(&self, path: &str, bytes: Bytes) -> Result<bool> {
        for _ in 0..CREATE_ATTEMPTS {
            if self.write(path, bytes.clone(), PutMode::Create).await? {
                return Ok(true);
            }
            // S3 answers 409 while another write is under way, which may yet fail. The library takes that for "exists".
            if self.size(path).await?.is_some() {
                return Ok(false);
            }
        }
        let source = format!("other requests keep writing {path}").into();
        Err(self.unwritable(sorted(object_store::Error::Generic { store: "conditional write", source })))
    }

    async fn write(&self, path: &str, bytes: Bytes, mode: PutMode) -> Result<bool> {
        let write = async {
            if let Some(folder) = &self.folder {
                tokio::fs::create_dir_all(folder).await?;
            }
            match self.store.put_opts(&self.locate(path)?, bytes.into(), mode.into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => return Ok(false),
                written => written.map_err(sorted)?,
            };
            self.sync(path).await.map(|()| true)
        };
        write.await.map_err(|error| self.unwritable(error))
    }

    fn unwritable(&self, error: anyhow::Error) -> anyhow::Error {
        let advice = match StoreError::kind_of(&error) {
            Some(StoreErrorKind::Full) => "it is full, so free some space or raise its quota",
            Some(StoreErrorKind::Unavailable) => "check that it is up, and its address in `storage`",
            _ => "check `storage` and its permissions",
        };
        error.context(format!("cannot write to {}; {advice}", self.name))
    }

    /// Makes a file of a local folder durable, and each folder that may have been made for it.
    pub async fn sync(&self, path: &str) -> Result<()> {
        let Some((folder, file)) = self.folder.clone().map(|folder| (folder.clone(), folder.join(path))) else {
            return Ok(());
        };
        let sync = move || {
            let mut entries = file.ancestors().take_while(|entry| entry.starts_with(&folder));
            entries.try_for_each(|entry| std::fs::File::open(entry)?.sync_all())
        };
        Ok(tokio::task::spawn_blocking(sync).await??)
    }

    /// Moves an object of `size` bytes to a path that no other is given. False if there is no `from`. A cloud copies and
    /// then deletes, and the move may be repeated if it is cut short between the two.
    pub async fn rename(&self, from: &str, to: &str, size: u64) -> Result<bool> {
        let (source, target) = (self.locate(from)?, self.locate(to)?);
        let moved = match self.folder {
            Some(_) => self.store.rename(&source, &target).await,
            None => self.store.copy(&source, &target).await,
        };
        let is_whole = match moved {
            Err(object_store::Error::NotFound { .. }) => return Ok(false),
            // With GCS the library asks not to overwrite, and Azure refuses to while an earlier copy is pending.
            Err(object_store::Error::AlreadyExists { .. }) => false,
            Err(error) => return Err(self.unwritable(sorted(error))),
            // Azure may only have begun. Until it ends the copy is empty, and it fails if the source goes.
            Ok(()) => !self.is_azure(),
        };
        if self.is_folder() {
            return self.sync(to).await.map(|()| true);
        }
        if !is_whole && !self.await_size(to, size).await? {
            return Ok(false);
        }
        self.delete_only(from).await.map(|()| true)
    }

    /// False if there is no such object.
    async fn await_size(&self, path: &str, size: u64) -> Result<bool> {
        let wait = async {
            loop {
                match self.size(path).await? {
                    Some(own) if own != size => tokio::time::sleep(Duration::from_millis(200)).await,
                    found => return Ok(found.is_some()),
                }
            }
        };
        let late = |_| {
            let source = format!("the copy to {path} has not ended").into();
            self.unwritable(sorted(object_store::Error::Generic { store: "copy", source }))
        };
        deadline::promptly(wait).await.map_err(late)?
    }

    /// For a library that reads and writes by itself: the store, and a folder's path in it.
    pub fn store_at(&self, folder: &str) -> Result<(Arc<dyn ObjectStore>, Path)> {
        Ok((self.store.clone(), self.locate(folder)?))
    }

    pub fn is_folder(&self) -> bool {
        self.folder.is_some()
    }

    /// Ranges that lie close together cost one request. One is shorter than asked for if the object ends early.
    pub async fn get_ranges(&self, path: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let read = async { self.store.get_ranges(&self.locate(path)?, ranges).await.map_err(sorted) };
        read.await.with_context(|| format!("cannot read it from {}", self.name))
    }

    /// `None` if there is no such object.
    pub async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        let path = self.locate(path)?;
        self.found(async { self.store.get(&path).await?.bytes().await }.await)
    }

    /// `None` if there is no such object.
    pub async fn size(&self, path: &str) -> Result<Option<u64>> {
        self.found(self.store.head(&self.locate(path)?).await.map(|object| object.size))
    }

    fn found<T>(&self, read: object_store::Result<T>) -> Result<Option<T>> {
        match read {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            read => read.map(Some).map_err(sorted).with_context(|| format!("cannot read from {}", self.name)),
        }
    }

    /// The objects below a folder, in no order.
    pub fn list_folder(&self, folder: &str) -> Result<impl Stream<Item = Result<Listed>> + Unpin + use<>> {
        self.list_after(folder, None)
    }

    /// Likewise, only those whose names sort after `start`.
    pub fn list_after(
        &self,
        folder: &str,
        start: Option<&str>,
    ) -> Result<impl Stream<Item = Result<Listed>> + Unpin + use<>> {
        let (located, folder, name) = (self.locate(folder)?, folder.to_owned(), self.name.clone());
        let objects = match start {
            Some(start) => self.store.list_with_offset(Some(&located), &self.locate(&format!("{folder}/{start}"))?),
            None => self.store.list(Some(&located)),
        };
        Ok(objects.map(move |object| {
            let object = object.map_err(sorted).with_context(|| format!("cannot list {name}"))?;
            let rest = object.location.as_ref().strip_prefix(located.as_ref()).unwrap_or_default();
            Ok(Listed {
                path: format!("{folder}{rest}"),
                modified_at: object.last_modified.timestamp_micros(),
                size: object.size,
                etag: object.e_tag,
            })
        }))
    }

    /// The names of the folders right inside this one.
    pub async fn subfolders(&self, folder: &str) -> Result<Vec<String>> {
        let listed = self.store.list_with_delimiter(Some(&self.locate(folder)?)).await.map_err(sorted);
        let folders = listed.with_context(|| format!("cannot list {}", self.name))?.common_prefixes;
        Ok(folders.iter().filter_map(|folder| folder.filename().map(String::from)).collect())
    }

    /// The paths of all objects, sorted; just `""` if the URL itself names one.
    pub async fn list(&self) -> Result<Vec<String>> {
        let paths = self.store.list(None).map_ok(|object| object.location.to_string()).try_collect::<Vec<_>>().await;
        let mut paths = paths.map_err(sorted).with_context(|| format!("cannot list {}", self.name))?;
        if paths.is_empty() && self.store.head(&Path::default()).await.is_ok() {
            paths.push(String::new());
        }
        paths.sort();
        Ok(paths)
    }

    /// For a thread that may block. It reads in ranges, so a slow reader outlasts no request's timeout.
    pub fn blocking_reader(&self, path: &str) -> Result<impl Read + Send + use<>> {
        let (runtime, store, path) = (Handle::current(), self.store.clone(), self.locate(path)?);
        let size = runtime.block_on(store.head(&path)).map_err(sorted)?.size;
        Ok(ObjectReader { runtime, store, path, left: 0..size, chunk: Bytes::new().reader() })
    }

    /// An object that is gone already is no error.
    pub async fn delete_only(&self, path: &str) -> Result<()> {
        match self.store.delete(&self.locate(path)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => {
                return Err(sorted(error).context(format!("cannot remove {path} from {}", self.name)));
            }
        }
        Ok(())
    }

    /// Likewise, in few requests.
    pub async fn delete_all(&self, paths: Vec<String>) -> Result<()> {
        let paths = paths.iter().map(|path| self.locate(path)).collect::<Result<Vec<_>>>()?;
        let mut outcomes = self.store.delete_stream(futures::stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(sorted(error).context(format!("cannot remove files from {}", self.name))),
            }
        }
        Ok(())
    }

    /// Also removes its folder, if that is now empty: a local bucket has one for each day and each load.
    pub async fn delete(&self, path: &str) -> Result<()> {
        self.delete_only(path).await?;
        if let Some(parent) = self.folder.as_ref().and_then(|folder| Some(folder.join(path.rsplit_once('/')?.0))) {
            _ = tokio::fs::remove_dir(parent).await;
        }
        Ok(())
    }

    /// In a local bucket, removes a folder that holds nothing but empty folders.
    pub async fn prune(&self, folder: &str) {
        fn prune(folder: &std::path::Path) {
            std::fs::read_dir(folder).into_iter().flatten().flatten().for_each(|entry| prune(&entry.path()));
            _ = std::fs::remove_dir(folder);
        }
        if let Some(folder) = self.folder.as_ref().map(|root| root.join(folder)) {
            _ = tokio::task::spawn_blocking(move || prune(&folder)).await;
        }
    }

    /// Writes, reads and removes a small object.
    pub async fn check(&self) -> Result<()> {
        let path = format!("transload-check-{}", uuid::Uuid::new_v4());
        self.put(&path, Bytes::from_static(b"check")).await?;
        let read = self.get_ranges(&path, &[0..2, 3..5]).await?;
        // Loading needs no right to delete.
        if let Err(error) = self.delete(&path).await {
            tracing::warn!("{error:#}; allow deleting, or set staging.retention to forever");
        }
        anyhow::ensure!(read == ["ch", "ck"], "{} did not return what was written to it", self.name);
        Ok(())
    }

    /// Fails if it cannot be read or, if it `writes`, has no room. A write may be refused, as whoever asks may have
    /// fewer rights than the services.
    pub async fn probe(&self, writes: bool) -> Result<()> {
        let path = format!("transload-check-{}", uuid::Uuid::new_v4());
        if !writes {
            return crate::suppressions::get_if_present(self, &path).await.map(drop);
        }
        match self.put(&path, "check".into()).await {
            Ok(()) => _ = self.delete(&path).await,
            Err(error) if StoreError::kind_of(&error) == Some(StoreErrorKind::Denied) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

struct ObjectReader {
    runtime: Handle,
    store: Arc<dyn ObjectStore>,
    path: Path,
    left: Range<u64>,
    chunk: bytes::buf::Reader<Bytes>,
}

impl Read for ObjectReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.get_ref().is_empty() && !self.left.is_empty() {
            let range = self.left.start..self.left.end.min(self.left.start + (8 << 20));
            self.left.start = range.end;
            let chunk = self.runtime.block_on(self.store.get_range(&self.path, range));
            self.chunk = chunk.map_err(|error| io::Error::other(sorted(error)))?.reader();
        }
        self.chunk.read(buffer)
    }
}

fn sorted(error: object_store::Error) -> anyhow::Error {
    StoreError::from(error).into()
}
