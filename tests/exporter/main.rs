//! The real binary against the fake driver.

mod golden;
