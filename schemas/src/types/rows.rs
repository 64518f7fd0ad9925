//! Columns of values in Arrow arrays: as staged, and as fitted to a warehouse table.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::builder::{ArrayBuilder, BooleanBuilder, Int64Builder, StringBuilder, TimestampMicrosecondBuilder};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Int64Array, StringArray, TimestampMicrosecondArray};
use arrow_select::filter::{FilterBuilder, FilterPredicate};
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::input::logical::not_finite;
use crate::types::value::{Kind, Packed, Type, Value};
use crate::types::{number, time};

/// One column's values.
#[derive(Clone, Debug)]
pub enum Cells {
    Boolean(BooleanArray),
    Int(Int64Array),
    Time(TimestampMicrosecondArray),
    Text(StringArray),
}

impl Cells {
    #[inline(always)]
    pub fn get(&self, row: usize) -> Option<Value<'_>> {
        match self {
            Self::Boolean(array) => array.is_valid(row).then(|| Value::Boolean(array.value(row))),
            Self::Int(array) => array.is_valid(row).then(|| Value::Int(array.value(row))),
            Self::Time(array) => array.is_valid(row).then(|| Value::Time(array.value(row))),
            Self::Text(array) => array.is_valid(row).then(|| Value::Text(array.value(row))),
        }
    }

    fn array(&self) -> &dyn Array {
        match self {
            Self::Boolean(array) => array,
            Self::Int(array) => array,
            Self::Time(array) => array,
            Self::Text(array) => array,
        }
    }

    /// One that is held as these are.
    fn kind(&self) -> Kind {
        match self {
            Self::Boolean(_) => Kind::Boolean,
            Self::Int(_) => Kind::Int,
            Self::Time(_) => Kind::Time,
            Self::Text(_) => Kind::String,
        }
    }

    pub fn is_all_null(&self) -> bool {
        self.array().null_count() == self.array().len()
    }

    /// The rows that `only` marks, which is much quicker than taking them one by one.
    fn filter(&self, only: &FilterPredicate) -> Option<Self> {
        Self::from_array(self.kind(), &only.filter(self.array()).ok()?)
    }

    /// The given rows, in that order; `None` gives a NULL.
    pub fn take(&self, rows: impl IntoIterator<Item = Option<usize>>) -> Self {
        let rows = rows.into_iter();
        let mut builder = CellsBuilder::with_room(self.kind(), rows.size_hint().0);
        rows.for_each(|row| builder.push(row.and_then(|row| self.get(row))));
        builder.finish()
    }

    pub(crate) fn into_array(self) -> ArrayRef {
        match self {
            Self::Boolean(array) => Arc::new(array),
            Self::Int(array) => Arc::new(array),
            Self::Time(array) => Arc::new(array),
            Self::Text(array) => Arc::new(array),
        }
    }

    /// `None` unless the array is of the Arrow type that holds `kind`.
    pub fn from_array(kind: Kind, array: &ArrayRef) -> Option<Self> {
        match kind {
            Kind::Boolean => array.as_boolean_opt().cloned().map(Self::Boolean),
            Kind::Int => array.as_primitive_opt().cloned().map(Self::Int),
            Kind::Time => array.as_primitive_opt().cloned().map(Self::Time),
            _ => array.as_string_opt().cloned().map(Self::Text),
        }
    }
}

/// Takes `rows` from any column of `len` values. Dedup takes nearly all, in order.
fn taker(rows: &[usize], len: usize) -> impl Fn(&Cells) -> Cells {
    let only = (rows.len() > len / 16 && rows.is_sorted_by(|a, b| a < b)).then(|| {
        let mut marks = vec![false; len];
        rows.iter().for_each(|&row| marks[row] = true);
        FilterBuilder::new(&marks.into()).optimize().build()
    });
    move |cells| {
        only.as_ref().and_then(|only| cells.filter(only)).unwrap_or_else(|| cells.take(rows.iter().copied().map(Some)))
    }
}

pub(crate) enum CellsBuilder {
    Boolean(BooleanBuilder),
    Int(Int64Builder),
    Time(TimestampMicrosecondBuilder),
    Text(StringBuilder),
}

impl CellsBuilder {
    /// Allocates next to nothing, as most columns of a flood of keys get one value.
    pub fn for_kind(kind: Kind) -> Self {
        Self::with_room(kind, 0)
    }

    fn with_room(kind: Kind, rows: usize) -> Self {
        match kind {
            Kind::Boolean => Self::Boolean(BooleanBuilder::with_capacity(rows)),
            Kind::Int => Self::Int(Int64Builder::with_capacity(rows)),
            Kind::Time => Self::Time(TimestampMicrosecondBuilder::with_capacity(rows).with_timezone("UTC")),
            _ => Self::Text(StringBuilder::with_capacity(rows, 0)),
        }
    }

    /// For values that have been fitted to a column.
    pub fn for_type(column_type: Type) -> Self {
        Self::for_kind(match column_type {
            Type::Boolean => Kind::Boolean,
            Type::Int => Kind::Int,
            Type::Datetime => Kind::Time,
            _ => Kind::String,
        })
    }

    #[inline]
    pub fn len(&self) -> usize {
        match self {
            Self::Boolean(builder) => builder.len(),
            Self::Int(builder) => builder.len(),
            Self::Time(builder) => builder.len(),
            Self::Text(builder) => builder.len(),
        }
    }

    pub fn push_nulls(&mut self, count: usize) {
        match self {
            _ if count == 0 => {}
            Self::Boolean(builder) => builder.append_nulls(count),
            Self::Int(builder) => builder.append_nulls(count),
            Self::Time(builder) => builder.append_nulls(count),
            Self::Text(builder) => builder.append_nulls(count),
        }
    }

    #[inline]
    pub fn push(&mut self, value: Option<Value>) {
        match (self, value) {
            (Self::Text(builder), Some(Value::Text(text))) => builder.append_value(text),
            (Self::Int(builder), Some(Value::Int(value))) => builder.append_value(value),
            (Self::Time(builder), Some(Value::Time(micros))) => builder.append_value(micros),
            (Self::Boolean(builder), Some(Value::Boolean(value))) => builder.append_value(value),
            (builder, value) => {
                debug_assert!(value.is_none(), "a kind or a type has one representation");
                builder.push_nulls(1);
            }
        }
    }

    /// Pads with NULLs up to row `start`, and adds `cells`.
    pub fn extend_at(&mut self, start: usize, cells: &Cells) {
        self.push_nulls(start - self.len());
        match (self, cells) {
            (Self::Boolean(builder), Cells::Boolean(array)) => builder.append_array(array),
            (Self::Int(builder), Cells::Int(array)) => builder.append_array(array),
            (Self::Time(builder), Cells::Time(array)) => builder.extend(array),
            // It fails only past 2 GiB of text.
            (Self::Text(builder), Cells::Text(array))
                if builder.values_slice().len() + array.value_data().len() < 1 << 30 =>
            {
                _ = builder.append_array(array)
            }
            (builder, cells) => (0..cells.array().len()).for_each(|row| builder.push(cells.get(row))),
        }
    }

    /// Pads with NULLs up to `len` rows.
    pub fn finish_at(mut self, len: usize) -> Cells {
        self.push_nulls(len - self.len());
        self.finish()
    }

    pub fn finish(self) -> Cells {
        match self {
            Self::Boolean(mut builder) => Cells::Boolean(builder.finish()),
            Self::Int(mut builder) => Cells::Int(builder.finish()),
            Self::Time(mut builder) => Cells::Time(builder.finish()),
            Self::Text(mut builder) => Cells::Text(builder.finish()),
        }
    }
}

/// The values of one kind that were staged under a column's name.
#[derive(Clone, Debug)]
pub struct StagedCells {
    pub name: String,
    pub kind: Kind,
    pub cells: Cells,
}

/// Rows as staged. Columns may share a name; a row then has a value in at most one of them.
#[derive(Clone, Debug, Default)]
pub struct Staged {
    pub len: usize,
    pub columns: Vec<StagedCells>,
}

impl Staged {
    /// Rows made of plain values, where text is a string.
    pub fn from_rows<'a, R: IntoIterator<Item = (&'a str, Value<'a>)>>(rows: impl IntoIterator<Item = R>) -> Self {
        let mut builders: Vec<(&str, Kind, CellsBuilder)> = Vec::new();
        let mut len = 0;
        for row in rows {
            for (name, value) in row {
                let kind = value.plain_kind();
                let index = builders.iter().position(|other| (other.0, other.1) == (name, kind)).unwrap_or_else(|| {
                    builders.push((name, kind, CellsBuilder::for_kind(kind)));
                    builders.len() - 1
                });
                let builder = &mut builders[index].2;
                builder.push_nulls(len - builder.len());
                builder.push(Some(value));
            }
            len += 1;
        }
        let columns = builders.into_iter().map(|(name, kind, builder)| StagedCells {
            name: name.to_owned(),
            kind,
            cells: builder.finish_at(len),
        });
        Self { len, columns: columns.collect() }
    }

    /// Adds a datetime column that is the same in every row.
    pub fn add_time(&mut self, name: &str, micros: i64) {
        let cells = Cells::Time(TimestampMicrosecondArray::from_value(micros, self.len).with_timezone("UTC"));
        self.columns.push(StagedCells { name: name.to_owned(), kind: Kind::Time, cells });
    }

    /// Adds values under one name. They come in the order of their rows.
    pub fn add<'a>(&mut self, name: &str, cells: impl IntoIterator<Item = (usize, Kind, Value<'a>)>) {
        let mut builders = Vec::<(Kind, CellsBuilder)>::new();
        for (row, kind, value) in cells {
            let place = builders.iter().position(|(its, _)| *its == kind).unwrap_or(builders.len());
            builders.resize_with(builders.len().max(place + 1), || (kind, CellsBuilder::for_kind(kind)));
            let builder = &mut builders[place].1;
            builder.push_nulls(row - builder.len());
            builder.push(Some(value));
        }
        for (kind, builder) in builders {
            self.columns.push(StagedCells { name: name.to_owned(), kind, cells: builder.finish_at(self.len) });
        }
    }

    /// The cells that one row has, with their names.
    pub fn cells(&self, row: usize) -> impl Iterator<Item = (&str, Kind, Value<'_>)> {
        self.columns.iter().filter_map(move |column| Some((column.name.as_str(), column.kind, column.cells.get(row)?)))
    }

    /// What one row has under a column's name, with its kind.
    #[inline]
    pub fn cell(&self, name: &str, row: usize) -> Option<(Kind, Value<'_>)> {
        let mut named = self.columns.iter().filter(|column| column.name == name && column.kind.column_type().is_some());
        named.find_map(|column| Some((column.kind, column.cells.get(row)?)))
    }

    /// What one row has under a column's name.
    pub fn value(&self, name: &str, row: usize) -> Option<Value<'_>> {
        self.cell(name, row).map(|(_, value)| value)
    }

    pub fn time(&self, name: &str, row: usize) -> Option<i64> {
        if let Some(Value::Time(micros)) = self.value(name, row) { Some(micros) } else { None }
    }

    /// Gives each column the name that `new_name` has for it, if it has one.
    pub fn rename<'a>(&mut self, new_name: impl Fn(&StagedCells) -> Option<&'a str>) {
        for column in &mut self.columns {
            if let Some(name) = new_name(column) {
                name.clone_into(&mut column.name);
            }
        }
    }

    /// Just the values under one name.
    pub fn only(&self, name: &str) -> Self {
        Self { len: self.len, columns: self.columns.iter().filter(|column| column.name == name).cloned().collect() }
    }

    /// The given rows, in that order.
    pub fn take(&self, rows: &[usize]) -> Self {
        let take = taker(rows, self.len);
        let columns = self.columns.iter().map(|column| StagedCells {
            name: column.name.clone(),
            kind: column.kind,
            cells: take(&column.cells),
        });
        Self { len: rows.len(), columns: columns.collect() }
    }

    /// One row as a JSON object, every value as it was staged.
    pub fn row_json(&self, row: usize) -> String {
        let members = self.columns.iter().filter_map(|column| {
            let value = column.cells.get(row)?.to_json(column.kind.column_type()?);
            Some(format!("{}:{value}", Value::Text(&column.name).to_json(Type::String)))
        });
        format!("{{{}}}", members.collect::<Vec<_>>().join(","))
    }
}

/// What a column's SQL type holds, where that is less than its [`Type`] does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Bounds {
    #[default]
    None,
    /// An integer, or a time, between these.
    Range(i64, i64),
    /// Text of at most so many characters.
    Characters(usize),
    /// Text of at most so many UTF-16 code units.
    Units(usize),
    /// Text, or JSON, of at most so many bytes.
    Bytes(usize),
    /// Text of at most so many characters of a code page: ASCII, and with `latin1` the letters of western Europe.
    CodePage { length: usize, latin1: bool },
    /// A decimal with at most so many digits before the point, and rounded to so many after it.
    Digits(i64, i64),
    /// Nothing: the warehouse computes its values.
    Generated,
    /// Text that spells a UUID.
    Uuid,
    /// A date between these times.
    Days(i64, i64),
    /// A time in steps of so many microseconds, between these times.
    Ticks(i64, i64, i64),
    /// Text that spells a time of day.
    TimeOfDay,
    /// At most so many bytes, which rows hold in lower-case hexadecimal.
    Binary(usize),
    /// A list whose elements may be NULL.
    WithNulls,
    /// A 32-bit float.
    Single,
    /// A 64-bit float.
    Double,
}

impl Bounds {
    /// Those of a time that has so many digits after its seconds, and lies in `range` if there is one.
    pub fn of_time(digits: i64, range: Option<(i64, i64)>) -> Self {
        match (digits, range.unwrap_or((i64::MIN, i64::MAX))) {
            (0..6, (min, max)) => Self::Ticks(10_i64.pow(6 - digits as u32), min, max),
            _ => range.map_or(Self::None, |(min, max)| Self::Range(min, max)),
        }
    }
}

/// A column of a warehouse table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub column_type: Type,
    pub bounds: Bounds,
    /// The type as the warehouse spells it; empty for a column that is yet to be made.
    pub sql_type: String,
}

impl Column {
    pub fn new(name: impl Into<String>, column_type: Type) -> Self {
        Self { name: name.into(), column_type, bounds: Bounds::None, sql_type: String::new() }
    }

    /// The value that a warehouse has given back as this text.
    pub fn read<'a>(&self, text: &'a str) -> Option<Value<'a>> {
        match self.column_type {
            Type::Boolean => Some(Value::Boolean(matches!(text, "true" | "1" | "t"))),
            Type::Int => text.parse().ok().map(Value::Int),
            Type::Datetime => time::parse(text).map(Value::Time),
            _ => Some(Value::Text(text)),
        }
    }

    /// Likewise, as a staged value that gives the same again.
    pub fn restaged(&self, text: &str) -> (Kind, Packed<'static>) {
        let owned = |text: &str| Packed::Text(text.to_owned().into());
        match (self.column_type, self.bounds, self.read(text)) {
            (Type::Float, ..) => match text.parse::<f64>() {
                Ok(number) if !text.contains(|c: char| c.is_ascii_digit()) => {
                    (Kind::NotFinite, owned(not_finite(number)))
                }
                // Some warehouses give more digits than it takes, which would pass for ones that are lost.
                Ok(number) if self.bounds == Bounds::Double => (Kind::Float, owned(ryu::Buffer::new().format(number))),
                Ok(number) if self.bounds == Bounds::Single => {
                    (Kind::Float, owned(ryu::Buffer::new().format(number as f32)))
                }
                // Some warehouses leave out the zero before the point.
                _ if text.trim_start_matches('-').starts_with('.') => {
                    (Kind::Float, owned(&text.replacen('.', "0.", 1)))
                }
                _ => (Kind::Float, owned(text)),
            },
            (_, Bounds::Binary(_), _) if let Ok(bytes) = hex::decode(text) => {
                (Kind::Bytes, owned(&BASE64_STANDARD.encode(bytes)))
            }
            (Type::Json | Type::Array(_), ..) => (Kind::Json, owned(text)),
            (.., Some(value)) => (value.plain_kind(), Packed::from(value).into_owned()),
            (.., None) => (Kind::String, owned(text)),
        }
    }

    /// One of its values as text that is the same however it was spelled.
    pub fn canonical<'a>(&self, value: Value<'a>) -> Cow<'a, str> {
        match (value, self.column_type, self.bounds) {
            (Value::Text(text), Type::Float, Bounds::Single | Bounds::Double) => {
                text.parse::<f64>().map_or(text.into(), |number| number.to_string().into())
            }
            (Value::Text(text), Type::Float, _) => number::plain(text).into(),
            (Value::Text(text), _, Bounds::Uuid) => text.to_ascii_lowercase().into(),
            (Value::Text(text), _, Bounds::TimeOfDay) => {
                time::parse_time_of_day(text).map_or(text.into(), |micros| time::format_time_of_day(micros).into())
            }
            (Value::Text(text), ..) => text.into(),
            (other, ..) => other.to_string().into(),
        }
    }
}

/// Rows whose values fit their columns. A `float` is the text of a JSON number, a `json` is JSON text.
#[derive(Clone, Debug, Default)]
pub struct Rows {
    pub len: usize,
    pub columns: Vec<(Column, Cells)>,
}

impl Rows {
    /// One column of `values`, which have been fitted to it.
    pub fn of_values(column: &Column, values: &[Value]) -> Self {
        let mut cells = CellsBuilder::for_type(column.column_type);
        values.iter().for_each(|value| cells.push(Some(*value)));
        Self { len: values.len(), columns: vec![(column.clone(), cells.finish())] }
    }

    /// Rows of values as a warehouse gave them back, one for each of `columns`.
    pub fn of_stored<'a>(columns: &[&Column], rows: impl Iterator<Item = &'a [Option<String>]>) -> Self {
        let mut builders = Vec::from_iter(columns.iter().map(|column| CellsBuilder::for_type(column.column_type)));
        let mut len = 0;
        for row in rows {
            for ((column, builder), text) in columns.iter().zip(&mut builders).zip(row) {
                builder.push(text.as_deref().and_then(|text| column.read(text)));
            }
            len += 1;
        }
        let cells = builders.into_iter().map(CellsBuilder::finish);
        Self { len, columns: columns.iter().copied().cloned().zip(cells).collect() }
    }

    /// Adds the column without any value, unless they have it. A warehouse would otherwise fill in its default.
    pub fn add_nulls(&mut self, column: &Column) {
        if self.cells(&column.name).is_none() {
            self.columns.push((column.clone(), CellsBuilder::for_type(column.column_type).finish_at(self.len)));
        }
    }

    /// Empties the cells that `is_cleared` picks by their column's name and their row.
    pub fn clear(&mut self, is_cleared: impl Fn(&str, usize) -> bool) {
        for (column, cells) in &mut self.columns {
            if (0..self.len).any(|row| is_cleared(&column.name, row)) {
                *cells = cells.take((0..self.len).map(|row| (!is_cleared(&column.name, row)).then_some(row)));
            }
        }
    }

    /// The memory that their values take.
    pub fn size(&self) -> usize {
        self.columns.iter().map(|(_, cells)| cells.array().get_buffer_memory_size()).sum()
    }

    /// Every column that any of them has, sorted by name.
    pub fn columns_of(all: &[Self]) -> Vec<Column> {
        let columns = all.iter().flat_map(|rows| &rows.columns).map(|(column, _)| (&column.name, column));
        std::collections::BTreeMap::from_iter(columns).into_values().cloned().collect()
    }

    pub fn cells(&self, name: &str) -> Option<&Cells> {
        self.columns.iter().find(|(column, _)| column.name == name).map(|(_, cells)| cells)
    }

    pub fn value(&self, name: &str, row: usize) -> Option<Value<'_>> {
        self.cells(name)?.get(row)
    }

    /// For each row, its time in this column.
    pub fn times(&self, name: &str) -> impl Iterator<Item = Option<i64>> + use<'_> {
        let cells = self.cells(name);
        (0..self.len).map(move |row| if let Value::Time(micros) = cells?.get(row)? { Some(micros) } else { None })
    }

    /// The given rows, in that order.
    pub fn take(&self, rows: &[usize]) -> Self {
        let take = taker(rows, self.len);
        Self {
            len: rows.len(),
            columns: self.columns.iter().map(|(column, cells)| (column.clone(), take(cells))).collect(),
        }
    }
}
