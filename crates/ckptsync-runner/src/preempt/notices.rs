//! Collects the notices of the cloud and of Slurm, each at the times when it calls for a save.

use std::sync::mpsc;
use std::time::{Duration, SystemTime};

use ckptsync_core::Result;
use ckptsync_store::display;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::clouds::Cloud;
use super::notice::{Metadata, Notice};
use crate::events;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The metadata services fail now and then, so only this many failures in a row are worth a warning.
const FAILURES_BEFORE_WARNING: u32 = 3;

#[derive(Default)]
pub(crate) struct Notices {
    from_cloud: Option<(mpsc::Receiver<Notice>, AbortOnDropHandle<()>)>,
    /// Those whose deadline is still far off.
    distant: Vec<Notice>,
}

impl Notices {
    pub fn watch(cloud: Option<Cloud>) -> Result<Self> {
        let mut notices = Self::default();
        if let Some(cloud) = cloud {
            let (sender, receiver) = mpsc::channel();
            let task = tokio::spawn(keep_polling(cloud, cloud.metadata()?, sender));
            notices.from_cloud = Some((receiver, AbortOnDropHandle::new(task)));
        }
        let end = std::env::var("SLURM_JOB_END_TIME").ok();
        let end = end.and_then(|it| {
            SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(it.parse().ok()?))
        });
        notices.distant.extend(end.map(|end| Notice {
            source: "slurm",
            kind: "time limit".to_owned(),
            deadline: Some(end),
        }));
        Ok(notices)
    }

    /// A notice that has just come, or one whose deadline has come within `margin`. One that comes long
    /// before its deadline is therefore given twice.
    pub fn next(&mut self, margin: Duration) -> Option<Notice> {
        if let Some(notice) = self.from_cloud.as_ref().and_then(|it| it.0.try_recv().ok()) {
            let is_distant = notice.time_left() > Some(2 * margin);
            self.distant.extend(is_distant.then(|| notice.clone()));
            return Some(notice);
        }
        let due = self
            .distant
            .iter()
            .position(|it| it.time_left() <= Some(margin))?;
        Some(self.distant.remove(due))
    }
}

async fn keep_polling(cloud: Cloud, mut metadata: Box<dyn Metadata>, sender: mpsc::Sender<Notice>) {
    let (mut standing, mut failures) = (Vec::<Notice>::new(), 0);
    loop {
        match metadata.notices().await {
            Ok(notices) => {
                if std::mem::take(&mut failures) >= FAILURES_BEFORE_WARNING {
                    tracing::info!("{cloud} can give notice again");
                }
                for notice in &notices {
                    if standing.iter().all(|it| it.kind != notice.kind) {
                        let _ = sender.send(notice.clone());
                    }
                }
                standing = notices;
            }
            Err(error) => {
                failures = failures.saturating_add(1);
                if failures == FAILURES_BEFORE_WARNING {
                    let error = display::with_hint(&error);
                    events::failure(format_args!("a notice from {cloud} may be missed: {error}"));
                }
            }
        }
        sleep(POLL_INTERVAL).await;
    }
}
