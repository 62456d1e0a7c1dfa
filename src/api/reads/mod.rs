//! What is read on demand, and not watched.

mod objects;
mod pods;
mod reviews;
mod sources;

pub use reviews::Right;
