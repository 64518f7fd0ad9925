//! A table, additions to it, and a choice of its rows.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use transload_schemas::types::rows::{Cells, Column, Rows};
use transload_schemas::types::value::Value;

use super::error::{Error, ErrorKind, Result};

/// A table as the warehouse has it now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    /// How many columns count toward the limit, which may include dropped ones.
    pub columns_used: usize,
    /// The columns that need no further index.
    pub indexed: Vec<String>,
    /// Columns without a default that take no NULL. Given where the warehouse would not say which row lacks one.
    pub required: Vec<String>,
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Fails unless the table, as it is `now`, has only grown.
    pub(crate) fn is_still(&self, now: Option<&Self>) -> Result<()> {
        let altered = || Error::new(ErrorKind::SchemaChanged, format!("{} was altered during the upload", self.name));
        now.filter(|now| now.columns.starts_with(&self.columns)).map(drop).ok_or_else(altered)
    }
}

/// Additions to one table. No value is ever lost by them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Change {
    pub table: String,
    /// The table does not exist yet. Records of loads into an earlier table of its name are void.
    pub create: bool,
    pub columns: Vec<Column>,
    /// Columns that rows will be looked up by. `id` among them means that the table has one row for each.
    pub indexes: Vec<Column>,
    /// By the name of one of `indexes`, a second column for its index. Given only where
    /// [`Limits::orders_histories`](crate::Limits::orders_histories).
    pub ordered_by: BTreeMap<String, String>,
    /// The columns that together tell a record's row from the others, if they are to get an index.
    pub key: Vec<Column>,
    /// Short strings that are to hold `text`, which only Redshift has.
    pub widen: Vec<Column>,
    /// By their names, comments for some of the new columns. A destination that has no comments leaves them out.
    pub comments: BTreeMap<String, String>,
}

impl Change {
    pub fn create(table: impl Into<String>, columns: Vec<Column>) -> Self {
        Self { table: table.into(), create: true, columns, ..Self::default() }
    }
}

/// A further column of a composite key, with its value in each of the keys.
pub struct KeyPart<'a> {
    pub column: &'a Column,
    pub values: Vec<Value<'a>>,
}

/// Rows picked by the values of one column, or of several.
#[derive(Clone, Copy)]
pub struct Keys<'a> {
    pub table: &'a Table,
    pub column: &'a Column,
    /// Fitted to the column. No two keys are the same.
    pub values: &'a [Value<'a>],
    /// Only [`Edit::Delete`](crate::Edit::Delete), `find` and `fetch` take any.
    pub more: &'a [KeyPart<'a>],
    /// If there are any, only rows whose `received_at` is in one of these. Given only where [`Limits::scans`](crate::Limits::scans).
    pub within: &'a [RangeInclusive<i64>],
}

impl<'a> Keys<'a> {
    /// The keys that `parts` give, of which there is at least one.
    pub fn of_parts(table: &'a Table, parts: &'a [KeyPart<'a>]) -> Self {
        Self { table, column: parts[0].column, values: &parts[0].values, more: &parts[1..], within: &[] }
    }

    /// Each column of the key, with its values.
    pub fn parts(&self) -> impl Iterator<Item = (&'a Column, &'a [Value<'a>])> + Clone + use<'a> {
        [(self.column, self.values)].into_iter().chain(self.more.iter().map(|part| (part.column, &part.values[..])))
    }

    pub fn columns(&self) -> Vec<&'a Column> {
        self.parts().map(|(column, _)| column).collect()
    }

    /// One of the keys as [`key_text`] spells it.
    pub fn text(&self, place: usize) -> String {
        key_text(self.parts().map(|(column, values)| column.canonical(values[place])))
    }
}

impl<'a> KeyPart<'a> {
    /// One for each column of `rows`, which has no NULL.
    pub fn all_of(rows: &'a Rows) -> Vec<Self> {
        let values = |cells: &'a Cells| (0..rows.len).filter_map(|row| cells.get(row)).collect();
        rows.columns.iter().map(|(column, cells)| Self { column, values: values(cells) }).collect()
    }
}

/// The parts of what [`key_text`] has made of so many.
pub fn key_parts(text: &str, count: usize) -> Vec<Option<String>> {
    match count {
        1 => vec![Some(text.to_owned())],
        _ => serde_json::from_str(text).ok().filter(|parts: &Vec<_>| parts.len() == count).unwrap_or(vec![None; count]),
    }
}

/// A key as one text, from its parts' canonical texts: the only part itself, or else a JSON array of strings.
pub fn key_text<'t>(parts: impl IntoIterator<Item = Cow<'t, str>>) -> String {
    match <[_; 1]>::try_from(Vec::from_iter(parts)) {
        Ok([only]) => only.into_owned(),
        Err(parts) => serde_json::to_string(&parts).unwrap_or_default(),
    }
}
