//! Does work whose cost grows with a store's history less often as that history grows, so that the
//! average cost stays constant.

/// How many manifests a writer may list for each prune, on average, and likewise for each
/// collection. A store with no more than this is listed every time.
pub(crate) const LISTING_BUDGET: usize = 16;

/// The budget that has built up since a piece of work was last done.
#[derive(Debug, Default)]
pub(crate) struct Amortized {
    saved: usize,
}

impl Amortized {
    /// Adds `budget`, and returns whether the total now covers a listing of `manifests` manifests.
    pub(crate) fn is_due(&mut self, budget: usize, manifests: usize) -> bool {
        self.saved = self.saved.saturating_add(budget);
        self.saved >= manifests
    }
}
