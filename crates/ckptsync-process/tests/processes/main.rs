//! Tools and trainers as real processes, with real signals and a real terminal.
#![cfg(target_os = "linux")]

mod job;
mod orphans;
mod programs;
mod signals;
mod tools;
