//! Decides which column each staged value goes to, and which columns each table is to get.

use std::collections::{BTreeMap, HashMap, HashSet};

use transload_platform::config::{Dedup, Policy};
use transload_schemas::own_tables;
use transload_schemas::staged_name::{NameOrigin, StagedName, identity};
use transload_schemas::staging::{PartColumn, Side};
use transload_schemas::types::rows::{Bounds, Column};
use transload_schemas::types::value::{Kind, Type};
use transload_warehouses::shadow;

use super::records::plan::Plan;
use super::work::Work;
use crate::staged::files::StagedFile;
use crate::tables::catalog::{BY_SCHEMA, BY_USER, BY_VALUES, Catalog};
use crate::tables::cleared::Traits;
use crate::tables::plan::Wanted;
use crate::tables::{Names, Tables, advice, widen};

/// `users` takes every column of an identify, with the user's id in place of its two ids.
pub(super) fn is_in_users(names: &Names, side: Side, column: &PartColumn) -> bool {
    !matches!(column.kind, Kind::Unusable | Kind::Repaired)
        && (column.is_in(side) || (column.name != names.id && column.name != names.user_id))
}

/// The staged names and kinds of a table's columns, each once, in the order in which they were first seen.
fn staged_columns<'a>(names: &Names, files: &'a [StagedFile], work: &Work) -> Vec<(&'a str, Kind)> {
    let (mut staged, mut distinct) = (Vec::new(), foldhash::HashSet::default());
    let stored = HashSet::<_>::from_iter(
        work.existing.iter().flat_map(|table| &table.columns).map(|column| column.name.as_str()),
    );
    for pieces in work.pieces.chunk_by(|a, b| a.file == b.file) {
        let mut of_file = Vec::<&PartColumn>::new();
        for piece in pieces {
            let takes = |column: &&PartColumn| {
                if work.name == names.users { is_in_users(names, piece.side, column) } else { column.is_in(piece.side) }
            };
            let is_new = |column: &&PartColumn| !distinct.contains(&(column.name.as_str(), column.kind as u8));
            of_file.extend(
                piece
                    .part(files)
                    .columns
                    .iter()
                    .filter(|column| column.kind != Kind::Cleared)
                    .filter(takes)
                    .filter(is_new),
            );
        }
        // Of two keys in one event, other loaders have given a column to the later.
        let is_stored = |column: &PartColumn| stored.contains(StagedName::read(&column.name).name);
        let (mut of_file, new): (Vec<_>, Vec<_>) = of_file.into_iter().partition(|column| is_stored(column));
        of_file.reverse();
        of_file.extend(new);
        of_file.sort_by_key(|column| column.first_seq);
        let pairs = of_file.into_iter().map(|column| (column.name.as_str(), column.kind));
        staged.extend(pairs.filter(|&(name, kind)| distinct.insert((name, kind as u8))));
    }
    staged
}

/// Tables that share their keys and the types of those: one alone, or `identifies` and then `users`.
pub(super) struct Family<'a> {
    tables: Tables<'a>,
    pub works: Vec<Work>,
    /// For each work.
    staged: Vec<Vec<(&'a str, Kind)>>,
    /// By its staged name, the column of each key.
    columns: HashMap<&'a str, String>,
}

impl<'a> Family<'a> {
    /// Gives each key its column. Nothing is noted yet, as some may find no room.
    pub fn new(tables: Tables<'a>, catalog: &Catalog, files: &'a [StagedFile], mut works: Vec<Work>) -> Self {
        for work in &mut works {
            work.has_records = work.pieces.iter().any(|piece| piece.side == Side::Main && piece.part(files).records);
            // A record is sent again whenever it changes, and a reject is told by its position.
            work.merges = tables.spec.dedup == Dedup::Merge || work.has_records || work.name == tables.names.rejects;
        }
        let mut staged = Vec::from_iter(works.iter().map(|work| staged_columns(tables.names, files, work)));
        let mut plan = Plan::new(tables, catalog, files, &works[0], &staged[0]);
        // A change's own cells make no columns by their names.
        staged[0].retain(|(name, _)| plan.is_none() || !name.starts_with('@'));
        let respelled = plan
            .as_ref()
            .map(|plan| plan.respellings(tables, works[0].existing.as_ref(), &staged[0]))
            .unwrap_or_default();
        let existing = works.iter().flat_map(|work| &work.existing).flat_map(|table| &table.columns);
        let existing = HashSet::<_>::from_iter(existing.map(|column| column.name.as_str()));
        // A column that was there before any owner was noted goes to the key that spells its name, if that is among them.
        let key = |name| StagedName::read(respelled.get(name).map_or(name, String::as_str));
        let mut keys = Vec::from_iter(staged.iter().flatten().map(|&(name, kind)| (name, kind, key(name))));
        keys.sort_by_cached_key(|(_, kind, key)| {
            (kind.column_type().is_none(), !existing.contains(key.name) || key.is_lossy())
        });
        let (mut owners, mut columns) = (catalog.column_owners(&works[0].name), HashMap::new());
        for (staged, _, key) in keys {
            columns.entry(staged).or_insert_with(|| {
                let name = tables.planner.column_name(key.name);
                let origin = if key.origin == NameOrigin::Plain { NameOrigin::Key(key.name) } else { key.origin };
                owners.claim(StagedName { name: &name, origin }, |name| existing.contains(name))
            });
        }
        if let Some(plan) = &mut plan {
            plan.bind(tables, &works[0], owned(&columns));
        }
        works[0].plan = plan;
        Self { tables, works, staged, columns }
    }

    /// The columns that the values go to.
    pub fn column_names(&self) -> Vec<String> {
        self.columns.values().cloned().collect()
    }

    /// What one table of the family needs, the other needs too.
    pub fn ask_to_widen(&self, catalog: &mut Catalog) {
        let names = self.tables.names;
        for (work, staged) in self.works.iter().zip(&self.staged).filter(|(work, _)| work.refusal.is_none()) {
            if let Some((plan, table)) = work.plan.as_ref().zip(work.existing.as_ref()) {
                plan.ask_to_widen(catalog, table, staged);
            }
            let is_planned = |name: &str| {
                work.plan.as_ref().is_some_and(|plan| {
                    plan.keyed.columns.contains(&self.columns[name]) || StagedName::declared(name).is_some()
                })
            };
            for name in staged
                .iter()
                .filter(|(name, _)| !is_planned(name))
                .filter_map(|(name, kind)| Some(&self.columns[name]).filter(|name| widen::is_asked_for(name, *kind)))
            {
                for table in self.works.iter().flat_map(|work| &work.existing) {
                    let its_name = match (work.name == names.users, table.name == names.users) {
                        (true, false) => names.in_identifies(name),
                        (false, true) if *name == names.id => continue,
                        (false, true) => names.in_users(name),
                        _ => name,
                    };
                    catalog.ask_to_widen(table, its_name);
                }
            }
        }
    }

    fn wanted(&self, place: usize) -> Wanted {
        let (Tables { names, planner, .. }, work, staged) = (self.tables, &self.works[place], &self.staged[place]);
        let mut wanted = match &work.plan {
            Some(plan) => plan.wanted(self.tables, &work.name, staged),
            None => planner.events(
                names,
                &work.name,
                staged.iter().map(|(name, kind)| (self.columns[name].as_str(), *kind)),
            ),
        };
        wanted.advice =
            advice::json_path(names.flavour, &work.name, staged.iter().map(|(name, _)| StagedName::read(name)));
        wanted
            .indexes
            .extend((work.plan.is_none() && (work.merges || work.name == names.users)).then(|| names.id.clone()));
        let is_shared = |column: &&Column| {
            !own_tables::is_id_column(&column.name)
                && column.bounds != Bounds::Generated
                && !shadow::is_leftover(&column.name)
        };
        match (&self.works[..], place) {
            ([_, users], 0) => {
                wanted.indexes.push(names.user_id.clone());
                wanted.ordered_by.insert(names.user_id.clone(), names.received_at.clone());
                for column in users.existing.iter().flat_map(|table| &table.columns).filter(is_shared) {
                    match wanted.columns.iter_mut().find(|same| same.name == column.name) {
                        Some(same) if same.column_type == column.column_type => {}
                        Some(same) => *same = Column::new(&column.name, column.column_type),
                        None => wanted.columns.push(Column::new(&column.name, column.column_type)),
                    }
                }
            }
            ([identifies, _], _) => {
                let types = HashMap::<_, _>::from_iter(
                    columns_after(identifies).filter(is_shared).map(|column| (&column.name, column.column_type)),
                );
                for column in
                    wanted.columns.iter_mut().filter(|column| planner.declared(&work.name, &column.name).is_none())
                {
                    column.column_type = types.get(&column.name).copied().unwrap_or(column.column_type);
                }
            }
            _ => {}
        }
        wanted
    }

    /// Plans each table's change, and notes in the catalog what it brings.
    pub fn plan(mut self, catalog: &mut Catalog) -> Vec<Work> {
        let names = self.tables.names;
        for place in 0..self.works.len() {
            if self.works[place].refusal.is_none() && self.works[place].plan.as_ref().is_none_or(Plan::has_table) {
                self.works[place].change =
                    self.tables.planner.change(self.works[place].existing.as_ref(), &self.wanted(place));
            }
        }
        if own_tables::is_for_events(&self.works[0].name) {
            self.works.iter().filter(|work| work.refusal.is_none()).for_each(|work| self.note_types(catalog, work));
        }
        let comments = self.note_owners(catalog);
        for work in &mut self.works {
            let renamed = self.columns.iter().filter(|(staged, name)| *staged != name);
            work.column_names = renamed
                .filter(|_| work.plan.is_none())
                .map(|(staged, name)| (staged.to_string(), name.clone()))
                .collect();
            work.change.iter_mut().for_each(|change| change.comments = comments.clone());
            let chosen = columns_after(work).filter(|column| catalog.is_int_by_choice(&work.name, column));
            work.cut_columns = chosen.map(|column| column.name.clone()).collect();
            let added = columns_after(work).filter(|column| {
                column.bounds != Bounds::Generated && catalog.is_added_by_user(&work.name, &column.name)
            });
            work.added_by_user = added.map(|column| column.name.clone()).collect();
            if let Some(mut plan) = work.plan.take() {
                plan.columns = owned(&self.columns);
                if work.refusal.is_none() && plan.has_table() {
                    plan.settle(catalog, work);
                }
                work.plan = Some(plan);
            }
            if work.name == names.users {
                let ours = columns_after(work).filter(|column| !work.added_by_user.contains(&column.name));
                work.traits = Some(Traits::new(catalog, ours.map(|column| (column.name.as_str(), column.bounds))));
            }
        }
        self.works
    }

    fn note_types(&self, catalog: &mut Catalog, work: &Work) {
        catalog.adopt(&work.name, work.existing.as_ref());
        let filled = HashSet::<_>::from_iter(self.columns.values());
        for column in work.existing.iter().flat_map(|table| &table.columns) {
            if filled.contains(&column.name) && catalog.is_added_by_user(&work.name, &column.name) {
                catalog.set_type(&work.name, &column.name, column.column_type, BY_USER);
            }
        }
        let declared = HashSet::<_>::from_iter(work.plan.iter().flat_map(Plan::declared_columns));
        for Column { name, column_type, .. } in work.change.iter().flat_map(|change| &change.columns) {
            // A column that follows the other table's has a type that the user may have chosen there.
            let follows_choice = *column_type == Type::Int
                && self
                    .works
                    .iter()
                    .flat_map(|other| &other.existing)
                    .any(|other| other.column(name).is_some_and(|its| catalog.is_int_by_choice(&other.name, its)));
            let is_chosen = follows_choice || self.tables.planner.declared(&work.name, name).is_some();
            catalog.set_type(
                &work.name,
                name,
                *column_type,
                if is_chosen {
                    BY_USER
                } else if declared.contains(name) {
                    BY_SCHEMA
                } else {
                    BY_VALUES
                },
            );
        }
    }

    /// Returns the comments for the columns of rivals.
    fn note_owners(&mut self, catalog: &mut Catalog) -> BTreeMap<String, String> {
        let (flavour, owner, mut comments) = (self.tables.names.flavour, &self.works[0].name, BTreeMap::new());
        let with_room = HashSet::<_>::from_iter(self.works.iter().flat_map(columns_after).map(|column| &column.name));
        // The rows of a frozen table that is not there wait as rejects, and the names in those must stay their keys'.
        let is_awaited = self.works[0].existing.is_none() && self.tables.planner.policy(owner) == Policy::Freeze;
        let mut room = 0;
        if is_awaited {
            catalog.adopt(owner, None);
            room = self.tables.planner.max_columns.saturating_sub(catalog.entries_of(owner).count());
        }
        for &(staged, _) in self.staged.iter().flatten() {
            let (key, Some(name)) = (StagedName::read(staged), self.columns.get_mut(staged)) else { continue };
            let is_reserved = is_awaited && (room > 0 || catalog.entry(owner, name).is_some());
            room = room.saturating_sub(1);
            if !with_room.contains(name) && !is_reserved {
                // It owns no name, so its discards must not pass for those of another key.
                if key.is_lossy() && name == key.name && !key.is_named_after_path() {
                    *name = key.rival_name(flavour);
                }
            } else if key.origin != NameOrigin::Unknown && own_tables::is_for_events(owner) {
                let path = if let NameOrigin::Key(path) = key.origin { path } else { key.name };
                // A nested spelling says which object the key is in, for when that object is cleared.
                let depth = |key: StagedName| key.original().matches('.').count();
                let is_news = |known: StagedName| depth(key) > depth(known) && key.identity() == known.identity();
                if catalog.entry(owner, name).and_then(|entry| entry.owner(name)).is_none_or(is_news) {
                    catalog.update(owner, name, |entry| entry.key = Some(path.to_owned()));
                }
                if *name != self.tables.planner.column_name(key.name) && identity(name) != key.identity() {
                    comments.entry(name.clone()).or_insert_with(|| key.original().to_owned());
                }
            }
        }
        comments
    }
}

fn owned(columns: &HashMap<&str, String>) -> HashMap<String, String> {
    columns.iter().map(|(staged, name)| (staged.to_string(), name.clone())).collect()
}

/// The columns that a table will have once it has been changed.
fn columns_after(work: &Work) -> impl Iterator<Item = &Column> {
    let existing = work.existing.iter().flat_map(|table| &table.columns);
    existing.chain(work.change.iter().flat_map(|change| &change.columns))
}
