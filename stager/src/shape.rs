//! What a destination does to one event: its rules, its script, its mapping.

use anyhow::Result;
use transload_platform::config::Destination;
use transload_schemas::mapping::{Mapper, Position, Source};
use transload_schemas::rules;
use transload_schemas::staging::Batch;

use crate::script::{Metadata, Script};

pub(crate) struct Shaper {
    pub mapper: Mapper,
    events: rules::Events,
    fields: rules::Fields,
    script: Option<Script>,
}

impl Shaper {
    pub fn new(name: &str, destination: &Destination) -> Result<Self> {
        Ok(Self {
            mapper: Mapper::new(destination.flavour(), name, destination.mapping.clone()),
            events: destination.events.clone(),
            fields: destination.fields.clone(),
            script: destination.transform.as_deref().map(Script::load).transpose()?,
        })
    }

    /// Adds one delivery to `batch`. A reject holds the event as the rules left it, so that a field which
    /// is dropped or hashed does not reach the warehouse that way.
    #[inline]
    pub fn stage(
        &mut self,
        batch: &mut Batch,
        event: &[u8],
        from: (&Source, &Metadata),
        rejected_for: Option<&str>,
        position: &Position,
    ) {
        let ((source, metadata), mapper) = (from, &mut self.mapper);
        let Some(event) = rules::apply(&self.events, &self.fields, event) else { return batch.filter() };
        let transformed = match (rejected_for, &mut self.script) {
            (Some(reason), _) => Err(reason.to_owned()),
            (None, Some(script)) => script.transform(&event, metadata, position),
            (None, None) => return batch.stage(mapper, &event, source, position),
        };
        let staged = transformed
            .and_then(|events| batch.stage_all(mapper, &events, source, position).map_err(|error| error.to_string()));
        if let Err(reason) = staged {
            batch.reject(mapper, &event, &reason, Some(&source.id), position);
        }
    }
}
