//! `_transload_columns`: which key owns each column and which event each table, and how each column got its type.
//!
//! It lies in the warehouse, so that a lost ledger changes nothing. Rows are only added, and before the column that
//! they are about. So a column without one, in a table that has one, was added by the user.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use transload_schemas::own_tables::COLUMN_COLUMNS;
use transload_schemas::owners::Owners;
use transload_schemas::staged_name::{NameOrigin, StagedName};
use transload_schemas::types::declared::Declared;
use transload_schemas::types::rows::{Bounds, Column, Staged};
use transload_schemas::types::value::{Type, Value};
use transload_warehouses::{Edit, Fence, Result, Table, shadow};

use super::handle::{Tables, key_column, patiently};
use super::keyed::KEY;
use super::rows::Sought;

/// The `column_name` of the row that is about a table itself.
pub const WHOLE_TABLE: &str = "*";
/// The `table_name` of the rows that say which widenings are due. No table has this name.
pub(crate) const WIDENINGS: &str = "@widenings";

pub const BY_VALUES: &str = "values";
pub const BY_SCHEMA: &str = "schema";
pub const BY_USER: &str = "user";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    revision: i64,
    /// The path of the key that owns the column, or the event name that owns the table, once one has come.
    pub key: Option<String>,
    /// The type that the column had when we made or first met it.
    pub made_as: Option<String>,
    pub typed_by: Option<String>,
}

impl Entry {
    pub fn owner<'a>(&'a self, column: &'a str) -> Option<StagedName<'a>> {
        Some(StagedName { name: column, origin: NameOrigin::Key(self.key.as_ref()?) })
    }
}

/// The entries of some tables, and the changes to them that are not saved yet.
pub struct Catalog<'a> {
    pub(super) tables: Tables<'a>,
    stored: Option<Table>,
    /// By table, and then by column. A table that has been read is here, even if it has no entry.
    entries: HashMap<String, BTreeMap<String, Entry>>,
    /// The tables that the next read also asks for.
    expected: BTreeSet<String>,
    unsaved: BTreeSet<(String, String)>,
    table_owners: Owners,
    /// By table, the event name that is to own it once it is made.
    table_claims: HashMap<String, String>,
    /// The namespace's tables, once a name has depended on them.
    listed: Option<HashSet<String>>,
}

impl<'a> Catalog<'a> {
    pub async fn open(tables: Tables<'a>) -> Result<Self> {
        let stored = tables.describe(&tables.names.columns).await?;
        let (entries, unsaved, table_claims) = Default::default();
        Ok(Self {
            tables,
            stored,
            entries,
            expected: BTreeSet::new(),
            unsaved,
            table_owners: Owners::new(tables.names.flavour),
            table_claims,
            listed: None,
        })
    }

    /// Has the next [`read`](Self::read) ask for these tables too, which saves a later query.
    pub fn read_soon(&mut self, names: impl Iterator<Item = String>) {
        self.expected.extend(names);
    }

    /// Reads the entries of those of these tables that have not been read yet.
    pub async fn read(&mut self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let names = names.into_iter().chain(std::mem::take(&mut self.expected));
        let new = BTreeSet::from_iter(names.filter(|name| !self.entries.contains_key(name)));
        self.entries.extend(new.iter().map(|name| (name.clone(), BTreeMap::new())));
        let Some(stored) = self.stored.as_ref().filter(|_| !new.is_empty()) else { return Ok(()) };
        let [table_name, columns @ ..] = COLUMN_COLUMNS.map(|(name, _)| self.tables.names.flavour.cased(name));
        let sought = Sought::new(stored, key_column(stored, &table_name)?, new.iter().map(String::as_str));
        for row in self.tables.fetch(&sought, &columns.each_ref().map(String::as_str)).await? {
            let Ok([Some(table), Some(column), key, made_as, typed_by, revision]) = <[_; 6]>::try_from(row) else {
                continue;
            };
            let entry =
                Entry { revision: revision.and_then(|text| text.parse().ok()).unwrap_or(0), key, made_as, typed_by };
            let known = self.entries.entry(table).or_default().entry(column).or_default();
            *known = entry.max(std::mem::take(known));
        }
        for name in &new {
            if let Some(event) = self.entries[name].get(WHOLE_TABLE).and_then(|entry| entry.key.as_deref()) {
                self.table_owners.insert(name, StagedName { name, origin: NameOrigin::Event(event) });
            }
        }
        Ok(())
    }

    pub fn entry(&self, table: &str, column: &str) -> Option<&Entry> {
        self.entries.get(table)?.get(column)
    }

    /// Those of its columns.
    pub fn entries_of(&self, table: &str) -> impl Iterator<Item = (&str, &Entry)> {
        let all = self.entries.get(table).into_iter().flatten();
        all.map(|(column, entry)| (column.as_str(), entry)).filter(|(column, _)| ![WHOLE_TABLE, KEY].contains(column))
    }

    /// The table's entries must have been read.
    pub fn update(&mut self, table: &str, column: &str, change: impl FnOnce(&mut Entry)) {
        let before = self.entry(table, column).cloned();
        let mut entry = before.clone().unwrap_or_default();
        change(&mut entry);
        if before.as_ref() != Some(&entry) {
            entry.revision += 1;
            self.entries.entry(table.to_owned()).or_default().insert(column.to_owned(), entry);
            self.unsaved.insert((table.to_owned(), column.to_owned()));
        }
    }

    pub fn set_type(&mut self, table: &str, column: &str, of: Type, typed_by: &str) {
        self.update(table, column, |entry| {
            (entry.made_as, entry.typed_by) = (Some(of.to_string()), Some(typed_by.into()))
        });
    }

    /// In one transaction.
    pub async fn save(&mut self, fence: &Fence) -> Result<()> {
        if self.unsaved.is_empty() {
            return Ok(());
        }
        let tables = self.tables;
        let table =
            self.stored.insert(tables.evolve(fence, self.stored.clone(), tables.planner.columns(tables.names)).await?);
        let rows = self.unsaved.iter().map(|(table, column)| {
            let Entry { revision, key, made_as, typed_by } = &self.entries[table][column];
            let texts = [Some(table), Some(column), key.as_ref(), made_as.as_ref(), typed_by.as_ref()];
            let values =
                texts.into_iter().map(|text| text.map(|text| Value::Text(text))).chain([Some(Value::Int(*revision))]);
            COLUMN_COLUMNS.iter().zip(values).filter_map(|((name, _), value)| Some((*name, value?)))
        });
        let rows = &tables.fit_own(table, Staged::from_rows(rows));
        let edits = [Edit::Insert { table, rows }];
        patiently(|| tables.edit(fence, table, &edits)).await?;
        self.unsaved.clear();
        Ok(())
    }

    /// The table of each of these [`StagedName`]s, in their order. A name that is free goes to the first that asks.
    pub async fn name_tables(&mut self, staged: &[&str]) -> Result<Vec<String>> {
        let (flavour, staged) =
            (self.tables.names.flavour, Vec::from_iter(staged.iter().map(|name| StagedName::read(name))));
        let candidates = staged.iter().flat_map(|table| match table.origin {
            NameOrigin::Formerly(former) => [table.name.to_owned(), former.to_owned()],
            _ => [table.name.to_owned(), table.rival_name(flavour)],
        });
        self.read(Vec::from_iter(candidates).into_iter().chain([WIDENINGS.to_owned()])).await?;
        if self.listed.is_none()
            && staged.iter().any(|table| matches!(table.origin, NameOrigin::Formerly(_) | NameOrigin::Event(_)))
        {
            self.listed = Some(HashSet::from_iter(self.tables.list().await?));
        }
        let exists = |name: &str| self.listed.as_ref().is_some_and(|all| all.contains(name));
        // A table that was there before any owner was noted goes to the event that spells its name.
        for &table in staged.iter().filter(|table| exists(table.name) && !table.is_lossy()) {
            self.table_owners.claim(table, exists);
        }
        let names = staged.into_iter().map(|table| {
            let name = self.table_owners.claim(table, exists);
            if table.origin != NameOrigin::Unknown {
                self.table_claims.entry(name.clone()).or_insert_with(|| table.original().to_owned());
            }
            name
        });
        Ok(names.collect())
    }

    /// Notes a table that is about to be loaded. One that is met for the first time was made by the first release or
    /// by another loader, so its columns got their types from their values.
    pub fn adopt(&mut self, name: &str, existing: Option<&Table>) {
        if self.entry(name, WHOLE_TABLE).is_none() {
            for column in
                existing.iter().flat_map(|table| &table.columns).filter(|column| !shadow::is_leftover(&column.name))
            {
                if self.entry(name, &column.name).is_none() {
                    self.set_type(name, &column.name, column.column_type, BY_VALUES);
                }
            }
        }
        let claim = self.table_claims.get(name).cloned();
        self.update(name, WHOLE_TABLE, |entry| entry.key = entry.key.take().or(claim));
    }

    pub fn column_owners(&self, table: &str) -> Owners {
        let mut owners = Owners::new(self.tables.names.flavour);
        for (column, key) in self.entries_of(table).filter_map(|(column, entry)| Some((column, entry.owner(column)?))) {
            owners.insert(column, key);
        }
        owners
    }

    /// Whether no event has ever filled the column, because the user added it.
    pub fn is_added_by_user(&self, table: &str, column: &str) -> bool {
        self.entry(table, WHOLE_TABLE).is_some() && self.entry(table, column).is_none()
    }

    /// Whether the user wants this column to hold only whole numbers. It is then never widened.
    pub fn is_int_by_choice(&self, table: &str, column: &Column) -> bool {
        let was_changed = |entry: &Entry| {
            entry.typed_by.as_deref() == Some(BY_USER) || entry.made_as.as_deref().is_some_and(|of| of != "int")
        };
        column.column_type == Type::Int
            // No loader makes an integer of fewer than 64 bits.
            && (column.bounds != Bounds::None
                || self.tables.planner.declared(table, &column.name) .is_some_and(|of| matches!(of, Declared::Int(_)))
                || self.is_added_by_user(table, &column.name)
                || self.entry(table, &column.name).is_some_and(was_changed))
    }

    /// For a scratch table that has been dropped.
    pub async fn forget(&self, fence: &Fence, table: &str) -> Result<()> {
        let Some(stored) = &self.stored else { return Ok(()) };
        let sought = Sought::new(stored, key_column(stored, &self.tables.names.table_name)?, [table]);
        self.tables.edit(fence, stored, &[Edit::Delete { keys: sought.keys(&sought.values()), having: &[] }]).await
    }
}
