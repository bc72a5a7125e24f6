//! Sorts units that are found in the same poll into the order in which they were saved.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::tracked::Tracked;
use crate::recognise::UnitId;

/// The period in which the units of one or more series were written, and their steps.
struct Span {
    series: Vec<String>,
    first_ns: i64,
    last_ns: i64,
    steps: BTreeSet<u64>,
}

/// Within a series the step decides, because files that were copied can have any mtime. Series that
/// were written over the same period and have a step in common are sorted as one.
pub(crate) fn sort_oldest_first(units: &BTreeMap<UnitId, Tracked>, ids: &mut [UnitId]) {
    let mut spans: HashMap<String, Span> = HashMap::new();
    for tracked in ids.iter().map(|id| &units[id]) {
        let span = spans
            .entry(tracked.unit.sequence())
            .or_insert_with_key(|series| Span {
                series: vec![series.clone()],
                first_ns: i64::MAX,
                last_ns: i64::MIN,
                steps: BTreeSet::new(),
            });
        let mtime_ns = tracked.mtime_ns();
        span.first_ns = span.first_ns.min(mtime_ns);
        span.last_ns = span.last_ns.max(mtime_ns);
        span.steps.extend(tracked.unit.step);
    }
    let spans = join_overlapping(spans.into_values().collect());
    let ends = spans
        .iter()
        .flat_map(|span| span.series.iter().map(|series| (series, span.last_ns)));
    let ends: HashMap<_, _> = ends.collect();
    ids.sort_by_cached_key(|id| {
        let (tracked, unit) = (&units[id], &units[id].unit);
        (ends[&unit.sequence()], unit.position(), tracked.mtime_ns())
    });
}

fn join_overlapping(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_by_key(|span| span.first_ns);
    let mut joined: Vec<Span> = Vec::new();
    for span in spans {
        let overlaps = |earlier: &&mut Span| {
            span.first_ns <= earlier.last_ns && !span.steps.is_disjoint(&earlier.steps)
        };
        match joined.iter_mut().rfind(overlaps) {
            Some(earlier) => {
                earlier.last_ns = earlier.last_ns.max(span.last_ns);
                earlier.series.extend(span.series);
                earlier.steps.extend(span.steps);
            }
            None => joined.push(span),
        }
    }
    joined
}
