//! What differs between plain Parquet, Delta and Iceberg.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use transload_platform::storage::Listed;
use transload_schemas::layout::Layout;
use transload_schemas::types::declared::{ANY_BYTES, ANY_DAY};
use transload_schemas::types::rows::{Bounds, Column};
use transload_schemas::types::value::Type;

use super::deletes::DeleteFile;
use super::field_ids::FieldIds;
use super::index::HASHES;
use super::metrics::ColumnMetrics;
use super::partition::{Partition, Partitioning};
use super::place::Place;
use super::plan::Plan;
use super::{Lake, RESPELLED, ROOT, table_folder};
use crate::{Change, Fence, Result, Retype, Table};

/// Each with its name in a Delta schema, which ours share.
const TYPES: [(Type, Bounds, &str); 7] = [
    (Type::Boolean, Bounds::None, "boolean"),
    (Type::Int, Bounds::None, "long"),
    (Type::Float, Bounds::Double, "double"),
    (Type::Datetime, Bounds::None, "timestamp"),
    (Type::String, Bounds::None, "string"),
    (Type::Datetime, ANY_DAY, "date"),
    (Type::String, ANY_BYTES, "binary"),
];

pub(super) fn type_name(column: &Column) -> String {
    let plain = |of: Type| TYPES.iter().find(|(known, ..)| *known == of).map_or("string", |(.., name)| name);
    match (column.column_type, column.bounds) {
        (Type::Array(element), _) => format!("array<{}>", plain(*element)),
        (_, Bounds::Digits(before, after)) => format!("decimal({},{after})", before + after),
        (_, Bounds::Days(..)) => "date".to_owned(),
        (_, Bounds::Binary(_)) => "binary".to_owned(),
        _ if matches!(&*column.sql_type, "int" | "integer") => "int".to_owned(),
        _ if column.sql_type == "float" => "float".to_owned(),
        (other, _) => plain(other).to_owned(),
    }
}

/// `None` for a type that we cannot write.
fn read_type(name: &str) -> Option<(Type, Bounds)> {
    if let Some((precision, scale)) =
        name.strip_prefix("decimal(").and_then(|rest| rest.strip_suffix(')')?.split_once(','))
    {
        let (precision, scale) = (precision.trim().parse::<i64>().ok()?, scale.trim().parse().ok()?);
        return Some((Type::Float, Bounds::Digits(precision - scale, scale)));
    }
    if let Some(element) = name.strip_prefix("array<").and_then(|rest| rest.strip_suffix('>')) {
        return TYPES[..5].iter().find(|(.., known)| *known == element).map(|(of, ..)| (of.list(), Bounds::WithNulls));
    }
    // Only another engine makes such a column.
    match name {
        "int" | "integer" => return Some((Type::Int, Bounds::Range(i32::MIN.into(), i32::MAX.into()))),
        "float" => return Some((Type::Float, Bounds::Single)),
        _ => {}
    }
    TYPES.iter().find(|(.., known)| *known == name).map(|&(of, bounds, _)| (of, bounds))
}

/// A table as it is now.
#[derive(Clone)]
pub(super) struct Opened {
    pub table: Table,
    pub namespace: String,
    pub place: Place,
    /// Changes when the table is made anew.
    pub id: String,
    /// Of a Delta table, its latest commit.
    pub version: Option<u64>,
    pub layout: Layout,
    pub partitioning: Partitioning,
    /// In the lake's own bucket.
    pub hashes_folder: String,
    /// Where a file's columns are found by their ids, and not by their names.
    pub field_ids: Option<Arc<FieldIds>>,
    /// The columns by which its rows are sorted into files, if there are any.
    pub clustered_by: Vec<Column>,
}

impl Opened {
    /// `columns` are names and types.
    pub fn new(
        place: Place,
        namespace: &str,
        name: &str,
        id: String,
        layout: Layout,
        columns: Vec<(String, String)>,
    ) -> Result<Self> {
        let read = |(column, sql_type): (String, String)| {
            let unknown = || {
                crate::Error::other(format!(
                    "{name}.{column} is of the type {sql_type}, which Transload cannot write; drop or retype it"
                ))
            };
            let (column_type, bounds) = read_type(&sql_type).ok_or_else(unknown)?;
            Ok(Column { name: column, column_type, bounds, sql_type })
        };
        let columns = columns.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        let indexed = columns.iter().map(|column| column.name.clone()).collect();
        let table =
            Table { name: name.to_owned(), columns_used: columns.len(), columns, indexed, required: Vec::new() };
        Ok(Self {
            table,
            namespace: namespace.to_owned(),
            hashes_folder: place.in_bucket(HASHES),
            place,
            id,
            version: None,
            layout,
            partitioning: Partitioning::ByLayout,
            field_ids: None,
            clustered_by: Vec::new(),
        })
    }

    /// In the table's bucket.
    pub fn path(&self, file: &DataFile) -> String {
        self.place.in_bucket(&file.path)
    }

    /// The column that its rows are usually looked up by.
    pub fn key(&self) -> Option<&Column> {
        self.table.column("id").or(self.table.column("row_id"))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct DataFile {
    /// From the table's folder.
    pub path: String,
    #[serde(flatten)]
    pub partition: Partition,
    pub size: u64,
    /// Only of a file that we have just written: its rows, and their first and last `received_at`.
    pub stats: Option<(usize, i64, i64)>,
    /// Only in a table that has field ids. A file that was there before has only the bounds that it is clustered by.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub metrics: Vec<ColumnMetrics>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deletes: Vec<DeleteFile>,
}

impl DataFile {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

/// Whether a data file is named as we name ours.
pub(super) fn is_ours(path: &str) -> bool {
    let id = path.rsplit('/').next().and_then(|name| uuid::Uuid::try_parse(name.strip_suffix(".parquet")?).ok());
    id.is_some_and(|id| id.get_version_num() == 7)
}

/// Stored rows that are to go, as for [`crate::Edit::Delete`].
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Doomed {
    pub column: String,
    /// The further columns of a composite key.
    #[serde(default)]
    pub more: Vec<String>,
    /// As [`crate::key_text`] spells them.
    pub keys: Vec<String>,
    pub having: Vec<(String, String)>,
    pub within: Vec<RangeInclusive<i64>>,
}

/// What a plan does to one table.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Step {
    pub table: String,
    pub table_id: String,
    pub added: Vec<DataFile>,
    /// Files whose remaining rows are all in `added`.
    pub removed: Vec<DataFile>,
    /// Where a commit is atomic, the files that hold these are found when it is made.
    pub doomed: Vec<Doomed>,
    /// In plain Parquet and Iceberg: a column, and the type that it has in `added`.
    #[serde(default)]
    pub retyped: Option<(String, String)>,
    /// In Iceberg: the id that this column has in `added`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retyped_id: Option<i32>,
    /// The table's [`Opened::version`] from before the plan was made. Only the plan's own writer knows it.
    #[serde(skip)]
    #[cfg_attr(not(feature = "delta"), allow(dead_code))]
    pub made_on: Option<u64>,
}

impl Step {
    /// One that does nothing yet.
    pub fn of(table: &Opened) -> Self {
        Self { table: table.table.name.clone(), table_id: table.id.clone(), made_on: table.version, ..Self::default() }
    }

    /// The times within which all doomed rows were received; none, if some may be of any time.
    pub fn doomed_within(&self) -> Vec<RangeInclusive<i64>> {
        let is_bounded = self.doomed.iter().all(|rows| !rows.within.is_empty());
        self.doomed.iter().filter(|_| is_bounded).flat_map(|rows| rows.within.clone()).collect()
    }
}

#[async_trait]
pub(super) trait Format: Send + Sync {
    /// Whether files can be added and removed in one stroke.
    fn is_atomic(&self) -> bool;

    /// Fails if the table is there in the other format.
    async fn open(&self, namespace: &str, table: &str) -> Result<Option<Opened>>;

    /// A column that is there keeps its type, whoever else is changing the table.
    async fn alter(&self, namespace: &str, change: &Change, layout: &Layout) -> Result<()>;

    /// Those of the partitions that meet `within`, or all.
    async fn files(&self, table: &Opened, within: &[RangeInclusive<i64>]) -> Result<Vec<DataFile>>;

    /// Where a new file lies, unseen by readers, until it is published. It starts at the table's folder.
    fn waiting_path(&self, file: &DataFile) -> String {
        file.path.clone()
    }

    /// Comes before a table is read for a change, if there is such a table. It fails with
    /// [`SchemaChanged`](crate::ErrorKind::SchemaChanged) if it has changed the table's rows.
    async fn prepare(&self, _lake: &Lake, _fence: &Fence, _table: &str) -> Result<()> {
        Ok(())
    }

    /// Safe to repeat, also at the same time and also long after the plan has ended.
    async fn publish(&self, lake: &Lake, table: &Opened, plan: &Plan, step: &Step) -> Result<()>;

    /// Writes every file again. It must not take effect once a later fence has changed the table.
    async fn retype(&self, lake: &Lake, fence: &Fence, table: &Opened, retype: Retype<'_>) -> Result<()>;

    /// Forgets the table's old versions, as far as its retention lets them go.
    async fn expire(&self, _table: &Opened) -> Result<()> {
        Ok(())
    }

    /// The old files in its folder that no version of the table has. An open plan may still need one.
    async fn orphans(&self, table: &Opened) -> Result<Vec<String>>;

    /// Those that are known to have been part of the table, and perhaps those that still are.
    async fn former_files(&self, _table: &Opened) -> Result<HashSet<String>> {
        Ok(HashSet::new())
    }

    /// Deletes orphans, at once or when no reader can still be at them.
    async fn discard(&self, table: &Opened, paths: Vec<String>) -> Result<()> {
        table.place.delete(paths).await
    }

    /// Deletes the files that were discarded long enough ago.
    async fn empty_trash(&self, _namespace: &str) -> Result<()> {
        Ok(())
    }

    /// Names that no column may have, though no folder has them either.
    fn partition_fields(&self) -> Vec<String> {
        Vec::new()
    }

    /// As [`crate::Limits::remnants`]. Mostly an erasure deletes the old files too.
    fn remnants(&self) -> Option<&'static str> {
        None
    }

    /// Fails if the format's catalog cannot be reached, or has lost the namespace's tables.
    async fn check(&self, _namespace: &str) -> Result<()> {
        Ok(())
    }

    async fn tables(&self, lake: &Lake, namespace: &str) -> Result<Vec<String>> {
        let folders = lake.bucket.subfolders(&format!("{ROOT}/{namespace}")).await?.into_iter();
        let table = |folder| RESPELLED.iter().fold(folder, |name: String, (sign, spelled)| name.replace(spelled, sign));
        Ok(folders.filter(|name| name != "_transload").map(table).collect())
    }

    /// Deletes its files too. Does nothing if there is no such table.
    async fn drop_table(&self, lake: &Lake, namespace: &str, table: &str) -> Result<()> {
        lake.delete_folder(&table_folder(namespace, table)).await
    }

    /// Lets go of all that still tells of the `dead` files, which an erasure is about to delete. `listed` is what the
    /// table's folder held while the erasure had the fence.
    async fn release(&self, _table: &Opened, _dead: &[DataFile], _listed: &[Listed]) -> Result<()> {
        Ok(())
    }

    /// Where a catalog has the table, the URL of the file that describes it as it is now.
    async fn metadata_url(&self, _table: &Opened) -> Result<Option<String>> {
        Ok(None)
    }
}
