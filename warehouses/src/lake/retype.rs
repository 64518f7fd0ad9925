//! Changing a column's type, by writing every file again.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use transload_platform::faults;
use transload_schemas::types::value::Type;

use super::cells::texts;
use super::format::{DataFile, Opened, Step, type_name};
use super::plan::Plan;
use super::{Lake, files};
use crate::{Error, ErrorKind, Fence, Result, Retype};

impl Lake {
    /// Writes the file again with the column in its new type.
    pub(super) async fn retyped_copy(
        &self,
        table: &Opened,
        file: &DataFile,
        retype: Retype<'_>,
    ) -> Result<Option<DataFile>> {
        let (name, mut retyped) = (&retype.column.name, table.clone());
        let place = table.table.columns.iter().position(|column| column == retype.column);
        let place =
            place.ok_or_else(|| Error::new(ErrorKind::SchemaChanged, format!("{name} was altered meanwhile")))?;
        retyped.table.columns[place] = retype.column_named(name);
        retyped.field_ids = table.field_ids.as_ref().map(|ids| Arc::new(ids.with_new_id(name)));
        let schema = files::schema(&retyped.table.columns)?;
        let convert = |batch: RecordBatch| {
            let mut arrays = batch.columns().to_vec();
            let old = &arrays[place];
            let new: ArrayRef = match old.as_primitive_opt::<Int64Type>().filter(|_| retype.may_round()) {
                _ if !retype.converts() => new_null_array(schema.field(place).data_type(), old.len()),
                Some(ints) if ints.iter().flatten().any(|int| !(-Retype::EXACT..=Retype::EXACT).contains(&int)) => {
                    return Err(retype.inexact());
                }
                Some(ints) => Arc::new(ints.unary::<_, Float64Type>(|int| int as f64)),
                None if matches!(retype.to, Type::String | Type::Text) => Arc::new(texts(old)?),
                None => {
                    let strictly = CastOptions { safe: false, ..CastOptions::default() };
                    // A date's text names its midnight in UTC.
                    let old = if old.data_type().is_temporal() { Arc::new(texts(old)?) } else { old.clone() };
                    cast_with_options(&old, schema.field(place).data_type(), &strictly).map_err(Error::other)?
                }
            };
            arrays[place] = new;
            RecordBatch::try_new(schema.clone(), arrays).map_err(Error::other)
        };
        self.copy_rows(table, std::slice::from_ref(file), &retyped, convert).await
    }

    /// Swaps every file for a copy in one plan, which whoever takes over either stops or finishes.
    pub(super) async fn retype_by_plan(&self, fence: &Fence, table: &Opened, retype: Retype<'_>) -> Result<()> {
        let name = &table.table.name;
        let mut step = Step {
            removed: self.format.files(table, &[]).await?,
            retyped: Some((retype.column.name.clone(), type_name(&retype.column_named("")))),
            retyped_id: table.field_ids.as_ref().map(|ids| ids.next()),
            ..Step::of(table)
        };
        for file in &step.removed {
            step.added.extend(self.retyped_copy(table, file, retype).await?);
        }
        faults::point("retype.before_step");
        self.carry_out(fence, &Plan::new(fence, name, vec![step], &[])).await
    }
}
