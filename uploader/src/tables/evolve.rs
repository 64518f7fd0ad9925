//! Carries out the planner's changes to a table, and remembers them for the history.

use transload_platform::faults;
use transload_schemas::types::rows::Column;
use transload_warehouses::{Change, Error, ErrorKind, Fence, Result, Table, shadow};

use super::handle::Tables;
use super::plan::Wanted;

impl Tables<'_> {
    /// Makes the table have what `wanted` asks for, as far as its limits allow, and returns it as it then is.
    pub async fn evolve(&self, fence: &Fence, existing: Option<Table>, wanted: Wanted) -> Result<Table> {
        let change = self.planner.change(existing.as_ref(), &wanted);
        self.carry_out(fence, &wanted.table, existing, change.as_ref()).await
    }

    /// Likewise, for a change that has been planned already.
    pub async fn carry_out(
        &self,
        fence: &Fence,
        name: &str,
        existing: Option<Table>,
        change: Option<&Change>,
    ) -> Result<Table> {
        let table = match (change, existing) {
            (None, Some(table)) => table,
            (Some(change), Some(table))
                if change.columns.iter().any(|new| shadow::parked(&table, &new.name).is_some()) =>
            {
                let columns = Vec::from_iter(change.columns.iter().map(|column| column.name.as_str()));
                self.finish_retypes(fence, table, &columns).await?;
                return Err(Error::new(ErrorKind::SchemaChanged, format!("a column of {name} has got its name back")));
            }
            (Some(change), _) => self.alter(fence, change).await?,
            (None, None) => self.describe_again(name).await?,
        };
        self.note_fullness(&table);
        Ok(table)
    }

    /// Reports how near the table is to its limit of columns.
    pub(crate) fn note_fullness(&self, table: &Table) {
        let fullest = self.history.note_fullness(self.namespace, &table.name, self.planner.fullness(table));
        if !self.planner.is_dry_run {
            metrics::gauge!("transload_column_limit_ratio", "destination" => self.spec.name.clone()).set(fullest);
        }
    }

    /// Returns the table as it then is.
    pub async fn alter(&self, fence: &Fence, change: &Change) -> Result<Table> {
        self.apply(fence, change).await?;
        self.describe_again(&change.table).await
    }

    /// Likewise, for a caller that describes the table itself.
    pub(crate) async fn apply(&self, fence: &Fence, change: &Change) -> Result<()> {
        self.warehouse.load.evolve(fence, change).await?;
        faults::point("uploader.table_altered");
        let typed = |columns: &[Column]| {
            Vec::from_iter(columns.iter().map(|column| format!("{} {}", column.name, column.column_type))).join(", ")
        };
        let named = |columns: &[Column]| Vec::from_iter(columns.iter().map(|column| &*column.name)).join(", ");
        for (kind, detail) in [
            (if change.create { "created" } else { "added" }, typed(&change.columns)),
            ("widened", named(&change.widen)),
            ("indexed", if change.create { String::new() } else { named(&change.indexes) }),
        ] {
            self.remember(&change.table, kind, detail);
        }
        Ok(())
    }

    /// Clears away what a retype has left, which also stops one that is frozen. A retype may have left one of `columns`
    /// under another name, and that column must not be made anew.
    pub async fn finish_retypes(&self, fence: &Fence, table: Table, columns: &[&str]) -> Result<Table> {
        if !table.columns.iter().any(|column| shadow::is_leftover(&column.name)) {
            return Ok(table);
        }
        self.warehouse.maintain.finish_retypes(fence, &table, columns).await?;
        self.describe_again(&table.name).await
    }
}
