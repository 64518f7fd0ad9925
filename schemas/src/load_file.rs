//! Fitted rows as the files that warehouses bulk-load.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use arrow_array::builder::{
    BooleanBuilder, Float64Builder, Int64Builder, ListBuilder, StringBuilder, TimestampMicrosecondBuilder,
};
use arrow_array::types::Date32Type;
use arrow_array::{ArrayRef, BinaryArray, Float64Array, RecordBatch};
use flate2::Compression;
use flate2::write::GzEncoder;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression as Codec, ZstdLevel};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::input::object;
use crate::types::rows::{Bounds, Cells, CellsBuilder, Column, Rows};
use crate::types::time;
use crate::types::value::{Type, Value};

pub fn gzip(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<Vec<u8>> {
    let mut out = BufWriter::with_capacity(64 << 10, GzEncoder::new(Vec::new(), Compression::new(2)));
    write(&mut out)?;
    out.into_inner()?.finish()
}

/// No header, a field for each of `columns`, times in RFC 3339. NULL is an empty field and all text is
/// quoted, so that empty text, `\N` and line breaks stay what they are.
pub fn csv(rows: &Rows, columns: &[String], out: &mut dyn Write) -> io::Result<()> {
    csv_spelled(["", "false", "true"], rows, columns, out)
}

/// With these words for NULL, false and true.
pub fn csv_spelled(words: [&str; 3], rows: &Rows, columns: &[String], out: &mut dyn Write) -> io::Result<()> {
    let (columns, mut line) = (Vec::from_iter(columns.iter().map(|name| rows.cells(name))), Vec::new());
    for row in 0..rows.len {
        line.clear();
        for cells in &columns {
            match cells.and_then(|cells| cells.get(row)) {
                Some(Value::Text(text)) if memchr::memchr(b'"', text.as_bytes()).is_some() => {
                    write!(line, "\"{}\"", text.replace('"', "\"\""))?
                }
                Some(Value::Text(text)) => ["\"", text, "\""].iter().for_each(|part| line.extend(part.as_bytes())),
                Some(Value::Boolean(value)) => line.extend(words[1 + usize::from(value)].as_bytes()),
                Some(value) => write!(line, "{value}")?,
                None => line.extend(words[0].as_bytes()),
            }
            line.push(b',');
        }
        line.pop();
        line.push(b'\n');
        out.write_all(&line)?;
    }
    Ok(())
}

/// An object on each line, without its NULLs. Integers are strings, which no reader rounds.
pub fn json_lines(rows: &Rows, key: fn(&str) -> String, out: &mut dyn Write) -> io::Result<()> {
    let keys = Vec::from_iter(rows.columns.iter().map(|(column, _)| object::quoted(&key(&column.name)) + ":"));
    for row in 0..rows.len {
        let mut separator = "{";
        for ((column, cells), key) in rows.columns.iter().zip(&keys) {
            let Some(value) = cells.get(row) else { continue };
            write!(out, "{}{key}", std::mem::replace(&mut separator, ","))?;
            match (value, column.column_type) {
                (Value::Text(text), Type::String | Type::Text) => serde_json::to_writer(&mut *out, text)?,
                (Value::Text(text @ ("NaN" | "Infinity" | "-Infinity")), Type::Float) => write!(out, "\"{text}\"")?,
                // A reader would take a bare number for a double.
                (Value::Text(text), Type::Float) if matches!(column.bounds, Bounds::Digits(..)) => {
                    write!(out, "\"{text}\"")?
                }
                (Value::Int(_) | Value::Time(_), _) => write!(out, "\"{value}\"")?,
                _ => write!(out, "{value}")?,
            }
        }
        out.write_all(if separator == "{" { b"{}\n" } else { b"}\n" })?;
    }
    Ok(())
}

/// One file with all the `columns`, each optional. A float is a double, unless its column is a decimal, which gets the text.
pub fn parquet(all: &[Rows], columns: &[Column]) -> io::Result<Vec<u8>> {
    let properties = WriterProperties::builder()
        .set_compression(Codec::ZSTD(ZstdLevel::try_new(1)?))
        .set_statistics_enabled(EnabledStatistics::None)
        .set_dictionary_page_size_limit(64 << 10);
    let batch = |rows: &Rows| record_batch(rows, columns);
    let mut writer = ArrowWriter::try_new(Vec::new(), batch(&Rows::default())?.schema(), Some(properties.build()))?;
    for rows in all {
        writer.write(&batch(rows)?)?;
    }
    Ok(writer.into_inner()?)
}

/// With the types that [`parquet`] gives.
pub fn record_batch(rows: &Rows, columns: &[Column]) -> io::Result<RecordBatch> {
    let filled = foldhash::HashMap::from_iter(rows.columns.iter().map(|(column, cells)| (&column.name, cells)));
    let arrays = columns.iter().map(|column| {
        let nulls = || CellsBuilder::for_type(column.column_type).finish_at(rows.len);
        (&column.name, array(column, filled.get(&column.name).map_or_else(nulls, |&cells| cells.clone())), true)
    });
    RecordBatch::try_from_iter_with_nullable(arrays).map_err(io::Error::other)
}

fn array(column: &Column, cells: Cells) -> ArrayRef {
    if let (Cells::Time(times), Bounds::Days(..)) = (&cells, column.bounds) {
        return Arc::new(times.unary::<_, Date32Type>(|micros| micros.div_euclid(time::DAY) as i32));
    }
    let Cells::Text(texts) = &cells else { return cells.into_array() };
    macro_rules! list {
        ($builder:expr, $read:expr) => {{
            let mut list = ListBuilder::new($builder);
            for text in texts {
                list.append_option(text.and_then(object::elements).map(|elements| elements.into_iter().map($read)));
            }
            Arc::new(list.finish())
        }};
    }
    match column.column_type {
        Type::Float if !matches!(column.bounds, Bounds::Digits(..)) => {
            Arc::new(Float64Array::from_iter(texts.iter().map(|text| text?.parse().ok())))
        }
        Type::String if matches!(column.bounds, Bounds::Binary(_)) => {
            Arc::new(BinaryArray::from_iter(texts.iter().map(|text| hex::decode(text?).ok())))
        }
        Type::Array(Type::Boolean) => list!(BooleanBuilder::new(), |json| json.parse().ok()),
        Type::Array(Type::Int) => list!(Int64Builder::new(), |json| json.parse().ok()),
        Type::Array(Type::Float) => list!(Float64Builder::new(), |json| json.parse().ok()),
        Type::Array(Type::Datetime) => {
            list!(TimestampMicrosecondBuilder::new().with_timezone("UTC"), |json| time::parse(json.trim_matches('"')))
        }
        Type::Array(_) if column.bounds == Bounds::WithNulls => list!(StringBuilder::new(), object::text),
        Type::Array(_) => list!(StringBuilder::new(), |json| Some(object::text(json).unwrap_or(json.into()))),
        _ => cells.into_array(),
    }
}
