//! The ckptsync binary against real servers, in good weather and bad.

mod harness;
