//! Which columns and indexes a table needs, and what of that it lacks. Plain functions.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use transload_platform::config::{Destination, Policy, WholeNumbers};
use transload_schemas::own_tables::{
    self, CLEARED_COLUMNS, COLUMN_COLUMNS, DISCARD_COLUMNS, REJECT_COLUMNS, VERSION_COLUMNS,
};
use transload_schemas::types::declared::Declared;
use transload_schemas::types::rows::{Bounds, Column};
use transload_schemas::types::value::{Kind, Type};
use transload_warehouses::{Change, Limits, Table};
use wildmatch::WildMatch;

use super::names::Names;

/// What a table should have, the most needed columns first.
pub struct Wanted {
    pub table: String,
    pub columns: Vec<Column>,
    pub indexes: Vec<String>,
    /// By one of `indexes`, the column of times that its index should be ordered by.
    pub ordered_by: BTreeMap<String, String>,
    /// Those of a table of records that make up its key.
    pub key: Vec<String>,
    /// What to do if the table runs out of room.
    pub advice: String,
}

pub struct Planner {
    declared: Patterns<Declared>,
    /// The tables and columns that `columns` names exactly, in lower case.
    declared_exactly: Vec<(String, String)>,
    whole_numbers: WholeNumbers,
    policy: Policy,
    table_policies: Patterns<Policy>,
    pub max_columns: usize,
    limits: Arc<Limits>,
    has_json: bool,
    /// Its plans are not carried out, so no log or metric tells of them.
    pub is_dry_run: bool,
}

/// The longest first.
struct Patterns<T>(Vec<(WildMatch, T)>);

impl<T: Copy> Patterns<T> {
    fn new(given: &BTreeMap<String, T>) -> Self {
        let mut given = Vec::from_iter(given);
        given.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.replace('*', "").len()));
        Self(given.into_iter().map(|(pattern, value)| (WildMatch::new_case_insensitive(pattern), *value)).collect())
    }

    fn get(&self, name: &str) -> Option<T> {
        self.0.iter().find(|(pattern, _)| pattern.matches(name)).map(|(_, value)| *value)
    }
}

/// Those that even a frozen table is given, as loading goes by them.
const NEEDED: [&str; 5] = ["id", "user_id", "received_at", "uuid_ts", "loaded_at"];

/// No key may crowd out such a column.
fn is_in_every_row(column: &str) -> bool {
    let from_config = ["context_source_type", "context_destination_id", "context_destination_type"];
    own_tables::is_fixed_column(column) || from_config.iter().any(|name| name.eq_ignore_ascii_case(column))
}

/// So many columns always fit, so that no cap keeps out those that loading needs.
const MIN_COLUMNS: usize = 16;
/// The bytes of the `varchar` that RudderStack once gave a string on Redshift.
const SHORT_STRING: usize = 512;

impl Planner {
    pub fn new(destination: &Destination, limits: Arc<Limits>) -> Self {
        let cap = destination.limits.columns_per_table.map_or(usize::MAX, |cap| cap.get().max(MIN_COLUMNS));
        Self {
            declared: Patterns::new(&destination.columns),
            declared_exactly: destination
                .columns
                .keys()
                .filter(|name| !name.contains(['*', '?']))
                .filter_map(|name| name.split_once('.'))
                .map(|(table, column)| (table.to_lowercase(), column.to_lowercase()))
                .collect(),
            whole_numbers: destination.whole_numbers,
            policy: destination.policy,
            table_policies: Patterns::new(&destination.table_policies),
            max_columns: cap.min(limits.columns_per_table),
            limits,
            has_json: destination.flavour().has_json_type(),
            is_dry_run: false,
        }
    }

    /// The column for a staged name. One that the warehouse keeps for itself is treated like a fixed column.
    pub fn column_name<'a>(&self, staged: &'a str) -> Cow<'a, str> {
        let is_taken =
            |name: &&String| name.strip_suffix('*').map_or(*name == staged, |prefix| staged.starts_with(prefix));
        match self.limits.system_columns.iter().find(is_taken) {
            Some(name) if name.ends_with('*') => format!("prop_{staged}").into(),
            Some(_) => format!("{staged}__prop").into(),
            None => staged.into(),
        }
    }

    pub fn declared(&self, table: &str, column: &str) -> Option<Declared> {
        (!self.declared.0.is_empty()).then(|| self.declared.get(&format!("{table}.{column}")))?
    }

    /// A new column of a declared type.
    pub fn column(&self, name: &str, declared: Declared) -> Column {
        declared.column(name, self.limits.native_types, self.has_json)
    }

    /// Our own tables always evolve.
    pub fn policy(&self, table: &str) -> Policy {
        match self.table_policies.get(table).unwrap_or(self.policy) {
            Policy::Freeze if own_tables::is_for_events(table) => Policy::Freeze,
            _ => Policy::Evolve,
        }
    }

    /// The type of a new column whose first value is of this kind. A float would round a long id.
    pub fn first_type(&self, column: &str, kind: Kind) -> Option<Type> {
        let is_id = || column.rsplit('_').next().is_some_and(|word| word.eq_ignore_ascii_case("id"));
        match own_tables::first_type(column, kind)? {
            Type::Int if self.whole_numbers == WholeNumbers::Float && !is_id() => Some(Type::Float),
            other => Some(other),
        }
    }

    /// The share of its room for columns that a table has used.
    pub fn fullness(&self, table: &Table) -> f64 {
        let taken: f64 = table.columns.iter().map(|column| (self.limits.row_share)(column.column_type)).sum();
        taken.max(table.columns_used as f64 / self.max_columns as f64).min(1.0)
    }

    fn own(names: &Names, table: &str, columns: &[(&str, Type)], key: &str) -> Wanted {
        let load_times = names.flavour.load_time_columns().iter().map(|name| (*name, Type::Datetime));
        let columns =
            columns.iter().copied().chain(load_times).map(|(name, of)| Column::new(names.flavour.cased(name), of));
        Wanted {
            table: table.to_owned(),
            columns: columns.collect(),
            indexes: vec![key.to_owned()],
            ordered_by: BTreeMap::new(),
            key: Vec::new(),
            advice: String::new(),
        }
    }

    pub fn discards(&self, names: &Names) -> Wanted {
        Self::own(names, &names.discards, &DISCARD_COLUMNS, &names.row_id)
    }

    pub fn columns(&self, names: &Names) -> Wanted {
        Self::own(names, &names.columns, &COLUMN_COLUMNS, &names.table_name)
    }

    pub fn cleared(&self, names: &Names) -> Wanted {
        Self::own(names, &names.cleared, &CLEARED_COLUMNS, &names.id)
    }

    /// For those of a table of records.
    pub fn versions(&self, names: &Names, table: &str) -> Wanted {
        let wanted = Self::own(names, &names.versions_of(table), &VERSION_COLUMNS, &names.id);
        Wanted { indexes: Vec::new(), key: vec![names.id.clone()], ..wanted }
    }

    pub fn rejects(&self, names: &Names) -> Wanted {
        Self::own(names, &names.rejects, &REJECT_COLUMNS, &names.id)
    }

    /// The columns for these names and kinds, given in the order in which they were first seen.
    pub fn events<'a>(&self, names: &Names, table: &str, staged: impl Iterator<Item = (&'a str, Kind)>) -> Wanted {
        let times = [names.received_at.as_str()].into_iter().chain(names.flavour.load_time_columns().iter().copied());
        self.of_values(names, table, (&[(&names.id, Some(Kind::String))], &Vec::from_iter(times)), staged)
    }

    /// Likewise, for a table that starts with the columns of `key` and then with `times`.
    pub fn of_values<'a>(
        &self,
        names: &Names,
        table: &str,
        (key, times): (&[(&str, Option<Kind>)], &[&str]),
        staged: impl Iterator<Item = (&'a str, Kind)>,
    ) -> Wanted {
        let mut first_kinds = Vec::from_iter(key.iter().map(|&(name, kind)| (Cow::from(name), kind)));
        first_kinds.extend(times.iter().map(|&name| (name.into(), Some(Kind::Time))));
        let fixed = key.len()..first_kinds.len();
        let declared = self.declared_exactly.iter().filter(|(own, _)| *own == table.to_lowercase());
        let declared =
            declared.map(|(_, column)| (Cow::from(self.column_name(&names.flavour.cased(column)).into_owned()), None));
        let staged =
            staged.filter(|(_, kind)| kind.column_type().is_some()).map(|(name, kind)| (Cow::from(name), Some(kind)));
        let mut places: HashMap<_, _> = first_kinds.iter().map(|(name, _)| name.clone()).zip(0..).collect();
        for (name, kind) in declared.chain(staged) {
            let place = *places.entry(name.clone()).or_insert(first_kinds.len());
            if place == first_kinds.len() {
                first_kinds.push((name, kind));
            } else if let Some(kind) = kind.filter(|_| !fixed.contains(&place)) {
                first_kinds[place].1 = Some(first_kinds[place].1.map_or(kind, |first| common_kind(first, kind)));
            }
        }
        let columns = first_kinds.into_iter().enumerate().map(|(place, (name, kind))| {
            let declared = self.declared(table, &name).filter(|_| !fixed.contains(&place));
            // A screen can be called 404, and the next one Home.
            let is_view = ["pages", "screens"].iter().any(|view| table.eq_ignore_ascii_case(view));
            let kind = kind.filter(|_| !(is_view && name.eq_ignore_ascii_case("name")));
            let inferred =
                || Column::new(&*name, kind.and_then(|kind| self.first_type(&name, kind)).unwrap_or(Type::String));
            declared.map_or_else(inferred, |declared| self.column(&name, declared))
        });
        Wanted {
            table: table.to_owned(),
            columns: columns.collect(),
            indexes: Vec::new(),
            ordered_by: BTreeMap::new(),
            key: Vec::new(),
            advice: String::new(),
        }
    }

    /// `None` if the table has all that it can get. An existing column keeps its type, and at most grows longer.
    pub fn change(&self, existing: Option<&Table>, wanted: &Wanted) -> Option<Change> {
        let have: HashSet<_> = existing.iter().flat_map(|table| &table.columns).map(|column| &column.name).collect();
        let share = |column: &Column| (self.limits.row_share)(column.column_type);
        let (mut count, mut taken) =
            existing.map_or((0, 0.0), |table| (table.columns_used, table.columns.iter().map(share).sum()));
        let is_frozen = self.policy(&wanted.table) == Policy::Freeze;
        let may_add = |column: &&Column| {
            !have.contains(&column.name)
                && (!is_frozen
                    || wanted.key.contains(&column.name)
                    || NEEDED.iter().any(|name| name.eq_ignore_ascii_case(&column.name)))
        };
        let missing = Vec::from_iter(wanted.columns.iter().filter(may_add));
        let mut turns = Vec::from_iter(0..missing.len());
        turns.sort_by_cached_key(|&place| {
            (!wanted.key.contains(&missing[place].name), !is_in_every_row(&missing[place].name))
        });
        let mut fits = vec![false; missing.len()];
        for place in turns {
            fits[place] = count < self.max_columns && taken + share(missing[place]) <= 1.0;
            if fits[place] {
                (count, taken) = (count + 1, taken + share(missing[place]));
            }
        }
        let mut fits = fits.into_iter();
        let (columns, left_out): (Vec<_>, Vec<_>) =
            missing.into_iter().cloned().partition(|_| fits.next() == Some(true));
        let (table, used) = (&wanted.table, taken.max(count as f64 / self.max_columns as f64));
        let advice = &wanted.advice;
        match left_out.split_first() {
            _ if self.is_dry_run => {}
            Some((first, more)) => {
                tracing::warn!(
                    "{table} is at its limit of {count} columns, so {} and {} more go to rudder_discards; {advice}",
                    first.name,
                    more.len()
                )
            }
            None if used >= 0.8 && !columns.is_empty() => {
                tracing::warn!("{table} has used {:.0}% of its room for columns; {advice}", used * 100.0)
            }
            None => {}
        }
        let all = existing.iter().flat_map(|table| &table.columns).chain(&columns);
        let needs_index = |column: &&Column| {
            wanted.indexes.contains(&column.name) && !existing.is_some_and(|table| table.indexed.contains(&column.name))
        };
        let indexes = Vec::from_iter(all.clone().filter(needs_index).cloned());
        let is_time = |name: &String| all.clone().any(|own| own.name == *name && own.column_type == Type::Datetime);
        let mut ordered_by = wanted.ordered_by.clone();
        ordered_by.retain(|_, second| self.limits.orders_histories && is_time(second));
        let has_key = existing.is_some_and(|table| wanted.key.iter().any(|name| table.indexed.contains(name)));
        let key =
            wanted.key.iter().filter(|_| !has_key).filter_map(|name| all.clone().find(|column| column.name == *name));
        let key = Vec::from_iter(key.cloned());
        let is_too_short = |column: &&Column| {
            column.column_type == Type::String
                && matches!(column.bounds, Bounds::Bytes(..=SHORT_STRING))
                && wanted.columns.iter().any(|same| same.name == column.name && same.column_type == Type::Text)
        };
        let widen = existing.iter().flat_map(|table| &table.columns).filter(is_too_short);
        // For a moment the table has the column twice.
        let widen = Vec::from_iter(widen.filter(|_| self.limits.widens && count < self.max_columns).cloned());
        let unchanged = columns.is_empty() && indexes.is_empty() && key.is_empty() && widen.is_empty();
        (!unchanged).then(|| Change {
            table: wanted.table.clone(),
            create: existing.is_none(),
            columns,
            indexes,
            ordered_by,
            key,
            widen,
            ..Change::default()
        })
    }
}

/// The first kind gives a new column its type. A later one only makes it wider.
fn common_kind(first: Kind, later: Kind) -> Kind {
    match (first, later) {
        // One name that looks like a date does not speak for the rest.
        (Kind::TimeName, _) | (Kind::IntArray, Kind::FloatArray) => later,
        (Kind::Int, _) if later.needs_float() => later,
        (Kind::String | Kind::JsonText, Kind::Text | Kind::LongJsonText) => later,
        _ => first,
    }
}
