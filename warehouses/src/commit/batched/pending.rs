//! The edits of one load, gathered until it commits.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};
use transload_schemas::own_tables::LOADS;
use transload_schemas::types::rows::{Column, Rows};
use transload_schemas::types::time;
use transload_schemas::types::value::{Type, Value};

use crate::{Edit, FoundRow, Keys, LatestTimes, Read, Result, Table, key_text};

/// Stored rows, picked as by [`Edit::Delete`].
#[derive(Clone)]
pub(crate) struct Removal {
    pub table: Table,
    /// The first column of the key.
    pub column: Column,
    /// Of the key's columns.
    pub keys: Rows,
    pub having: Vec<(String, String)>,
    pub within: Vec<RangeInclusive<i64>>,
}

/// The first value of a key, and any others.
type Key<'a> = (Value<'a>, Vec<Value<'a>>);

/// Cells of stored rows that become NULL, as by [`Edit::Clear`].
pub(crate) struct Clearing {
    pub rows: Removal,
    pub columns: Vec<String>,
}

pub(crate) enum How {
    Append,
    /// Some rows take the place of stored ones, which are these. No two rows share a key.
    Replace(Removal),
    /// The cells that are not NULL go over those of the stored row with this key, if there is one. Rows may share a key
    /// until [`Batch::collapse_patches`].
    Patch(Column),
}

pub(crate) struct Write {
    pub table: Table,
    pub how: How,
    pub rows: Vec<Rows>,
}

/// The removals come first, and then the clearings.
#[derive(Default)]
pub(crate) struct Batch {
    pub removals: Vec<Removal>,
    pub clearings: Vec<Clearing>,
    pub writes: Vec<Write>,
}

impl Batch {
    /// Leaves one row for each key of a patch.
    pub fn collapse_patches(&mut self) {
        for Write { how, rows, .. } in &mut self.writes {
            if let How::Patch(key) = how {
                *rows = vec![Rows::collapse(rows, &key.name)];
            }
        }
    }

    /// As they were described. The table of the load records never is.
    pub fn written_tables(&self) -> Vec<Table> {
        let described = self.writes.iter().filter(|write| !write.table.name.eq_ignore_ascii_case(LOADS));
        described.map(|write| write.table.clone()).collect()
    }

    /// The names of the tables whose stored rows it reads or changes, and then of those that it only adds to.
    #[cfg(feature = "merge")]
    pub fn table_names(&self) -> [Vec<&str>; 2] {
        let removals = self.removals.iter().chain(self.clearings.iter().map(|clearing| &clearing.rows));
        let mut names = [Vec::from_iter(removals.map(|removal| removal.table.name.as_str())), Vec::new()];
        for write in &self.writes {
            names[usize::from(matches!(write.how, How::Append))].push(&write.table.name);
        }
        names
    }
}

impl Removal {
    pub fn new(keys: Keys, having: &[(&str, &str)]) -> Self {
        let having = having.iter().map(|&(column, text)| (column.to_owned(), text.to_owned())).collect();
        let (table, column) = (keys.table.clone(), keys.column.clone());
        let columns = keys.parts().flat_map(|(column, values)| Rows::of_values(column, values).columns).collect();
        Self { table, column, keys: Rows { len: keys.values.len(), columns }, having, within: keys.within.to_vec() }
    }

    pub fn columns(&self) -> Vec<&Column> {
        self.keys.columns.iter().map(|(column, _)| column).collect()
    }

    /// For each of `rows`, its value of this key, if it has one.
    fn keys_of<'a>(&self, rows: &'a Rows) -> impl Iterator<Item = Option<Key<'a>>> + use<'a> {
        let cells = Vec::from_iter(self.keys.columns.iter().map(|(column, _)| rows.cells(&column.name)));
        (0..rows.len).map(move |row| {
            let mut values = cells.iter().map(|cells| (*cells)?.get(row));
            Some((values.next()??, values.collect::<Option<_>>()?))
        })
    }

    /// Without the keys that `is_kept` refuses.
    fn only(&self, mut is_kept: impl FnMut(Key) -> bool) -> Self {
        let kept = self.keys_of(&self.keys).enumerate().filter_map(|(row, key)| is_kept(key?).then_some(row));
        Self { keys: self.keys.take(&Vec::from_iter(kept)), ..self.clone() }
    }

    pub fn values(&self) -> Vec<Value<'_>> {
        values(&self.keys, &self.column.name).flatten().collect()
    }
}

impl Clearing {
    /// Does to rows in memory what it does to stored ones.
    pub fn apply(&self, all: &mut [Rows]) {
        let picked = HashSet::from_iter(self.rows.values());
        for rows in all {
            let is_picked = Vec::from_iter(
                values(rows, &self.rows.column.name).map(|key| key.is_some_and(|key| picked.contains(&key))),
            );
            rows.clear(|name, row| is_picked[row] && self.columns.iter().any(|column| column == name));
        }
    }
}

fn values<'a>(rows: &'a Rows, column: &str) -> impl Iterator<Item = Option<Value<'a>>> + use<'a> {
    let cells = rows.cells(column);
    (0..rows.len).map(move |row| cells?.get(row))
}

struct Edits {
    table: Table,
    removals: Vec<Removal>,
    clearings: Vec<Clearing>,
    rows: Vec<Rows>,
    /// Set once some of the rows are patches.
    patch_key: Option<Column>,
}

#[derive(Default)]
pub(crate) struct Pending(Vec<Edits>);

impl Pending {
    fn of(&mut self, table: &Table) -> &mut Edits {
        let place = self.0.iter().position(|edits| edits.table.name == table.name).unwrap_or(self.0.len());
        self.0.resize_with(self.0.len().max(place + 1), || Edits {
            table: table.clone(),
            removals: Vec::new(),
            clearings: Vec::new(),
            rows: Vec::new(),
            patch_key: None,
        });
        &mut self.0[place]
    }

    pub fn add(&mut self, edit: &Edit) {
        match *edit {
            Edit::Delete { keys: Keys { values: [], .. }, .. } => {}
            Edit::Insert { rows, .. } | Edit::Patch { rows, .. } if rows.len == 0 => {}
            Edit::Insert { table, rows } => self.of(table).rows.push(rows.clone()),
            Edit::Patch { table, key, rows } => {
                let edits = self.of(table);
                edits.rows.push(rows.clone());
                edits.patch_key = Some(key.clone());
            }
            Edit::Clear { keys, columns } => {
                let clearing = Clearing {
                    rows: Removal::new(keys, &[]),
                    columns: columns.iter().map(|name| name.to_string()).collect(),
                };
                let edits = self.of(keys.table);
                clearing.apply(&mut edits.rows);
                edits.clearings.push(clearing);
            }
            Edit::Delete { keys, having } => {
                let (edits, removal) = (self.of(keys.table), Removal::new(keys, having));
                let doomed = HashSet::from_iter(removal.keys_of(&removal.keys).flatten());
                for rows in &mut edits.rows {
                    let has =
                        |row| having.iter().all(|&(column, text)| rows.value(column, row) == Some(Value::Text(text)));
                    let kept = removal
                        .keys_of(rows)
                        .enumerate()
                        .filter(|(row, key)| !(key.as_ref().is_some_and(|key| doomed.contains(key)) && has(*row)));
                    let kept = Vec::from_iter(kept.map(|(row, _)| row));
                    if kept.len() < rows.len {
                        *rows = rows.take(&kept);
                    }
                }
                drop(doomed);
                edits.removals.push(removal);
            }
        }
    }

    /// Adds the rows that are to be written to the answer of [`crate::Transaction::latest`] about the stored ones.
    pub fn add_to_latest(
        &self,
        keys: Keys,
        columns: &[&str],
        (received_at, or_earlier): (&str, Option<&str>),
        found: &mut [Option<LatestTimes>],
    ) {
        let Some(edits) = self.0.iter().find(|edits| edits.table.name == keys.table.name) else { return };
        let places = HashMap::from_iter(keys.values.iter().copied().zip(0..));
        for rows in &edits.rows {
            for (row, key) in values(rows, &keys.column.name).enumerate() {
                let Some(&place) = key.and_then(|key| places.get(&key)) else { continue };
                let time_in =
                    |name| if let Some(Value::Time(micros)) = rows.value(name, row) { Some(micros) } else { None };
                let time =
                    time_in(received_at).map(|at| or_earlier.and_then(time_in).map_or(at, |other| other.min(at)));
                for (latest, column) in
                    found[place as usize].get_or_insert_with(|| vec![None; columns.len()]).iter_mut().zip(columns)
                {
                    *latest = time.filter(|_| rows.value(column, row).is_some()).max(*latest);
                }
            }
        }
    }

    /// As few statements as give the same result.
    pub fn finish(self) -> Batch {
        let mut batch = Batch::default();
        for Edits { table, removals, clearings, mut rows, patch_key } in self.0 {
            let mut removals = join(removals);
            rows.retain(|rows| rows.len > 0);
            let how = match (patch_key, &removals[..]) {
                (Some(key), _) => How::Patch(key),
                (None, [only]) if only.having.is_empty() => match split(&rows, only) {
                    Some([replaced, gone]) => {
                        removals = Vec::from_iter(Some(gone).filter(|gone| gone.keys.len > 0));
                        if replaced.keys.len > 0 { How::Replace(replaced) } else { How::Append }
                    }
                    None => How::Append,
                },
                _ => How::Append,
            };
            batch.removals.extend(removals);
            batch.clearings.extend(clearings);
            batch.writes.extend((!rows.is_empty()).then_some(Write { table, how, rows }));
        }
        batch
    }
}

/// As [`crate::Transaction::find`]: outside a load, or where a load writes nothing before it commits.
pub async fn find(
    read: &(impl Read + ?Sized),
    namespace: &str,
    keys: Keys<'_>,
    columns: &[&str],
) -> Result<Vec<FoundRow>> {
    // A column is asked for once, as not every warehouse takes it twice.
    let (mut asked, key_columns) = (columns.to_vec(), keys.columns());
    asked.extend(key_columns.iter().map(|column| column.name.as_str()).filter(|name| !columns.contains(name)));
    let rows = if keys.values.is_empty() { Vec::new() } else { read.fetch(namespace, keys, &asked).await? };
    let wanted = (0..keys.values.len()).filter(|_| !rows.is_empty());
    let places = HashMap::from_iter(wanted.map(|place| (keys.text(place), place)));
    let key_at = Vec::from_iter(key_columns.iter().filter_map(|key| asked.iter().position(|name| *name == key.name)));
    let mut seen = HashSet::default();
    let found = rows.into_iter().filter_map(|mut values| {
        let parts = key_columns.iter().zip(&key_at);
        let parts = parts.map(|(column, &at)| Some(column.canonical(column.read(values.get(at)?.as_deref()?)?)));
        let key = *places.get(&key_text(parts.collect::<Option<Vec<_>>>()?))?;
        values.truncate(columns.len());
        // Several statements can each give the row of a composite key.
        (keys.more.is_empty() || seen.insert(key)).then_some(FoundRow { key, values })
    });
    Ok(found.collect())
}

/// A key as text that is the same however the warehouse spells it.
pub(crate) fn canonical(text: &str, of: Type) -> String {
    match of {
        Type::Boolean => matches!(text, "true" | "1").to_string(),
        Type::Datetime => time::parse(text).map_or_else(|| text.to_owned(), time::format),
        Type::Float => text.parse::<f64>().map_or_else(|_| text.to_owned(), |number| number.to_string()),
        _ => text.to_owned(),
    }
}

/// One removal for all that differ only in their keys.
fn join(mut removals: Vec<Removal>) -> Vec<Removal> {
    removals.sort_by(|a, b| (&a.column.name, &a.having).cmp(&(&b.column.name, &b.having)));
    let alike = removals.chunk_by(|a, b| (a.columns(), &a.having, &a.within) == (b.columns(), &b.having, &b.within));
    let joined = alike.map(|alike| {
        let mut seen = HashSet::default();
        let keys = alike.iter().flat_map(|one| one.keys_of(&one.keys)).flatten().filter(|key| seen.insert(key.clone()));
        let keys = Vec::from_iter(keys);
        let columns = alike[0].columns().into_iter().enumerate().flat_map(|(place, column)| {
            let values = keys.iter().map(|(first, more)| if place == 0 { *first } else { more[place - 1] });
            Rows::of_values(column, &Vec::from_iter(values)).columns
        });
        Removal { keys: Rows { len: keys.len(), columns: columns.collect() }, ..alike[0].clone() }
    });
    joined.collect()
}

/// The removed rows that have a successor, and those that have none. `None` unless each row has a key of its own.
fn split(all: &[Rows], removal: &Removal) -> Option<[Removal; 2]> {
    let keys = HashSet::from_iter(all.iter().flat_map(|rows| removal.keys_of(rows)).flatten());
    let are_distinct = keys.len() == all.iter().map(|rows| rows.len).sum::<usize>();
    are_distinct.then(|| [true, false].map(|wanted| removal.only(|key| keys.contains(&key) == wanted)))
}
