//! The real binary against the fake driver.

mod accounting;
mod bad_input;
mod commands;
mod compat;
mod cores;
mod driver_faults;
mod golden;
mod gpu_faults;
mod health;
mod lifecycle;
mod mig;
mod odd_values;
mod recordings;
mod regressions;
