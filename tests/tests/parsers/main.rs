//! Tests of Berth's own parsers, which need no server: their limits under a memory cap, and the fuzz targets on their
//! seed inputs.

mod limits;
mod seeds;
