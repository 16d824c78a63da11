//! Berth's own parsers, without servers: their limits under a memory cap, and the fuzz targets on their seeds.

mod limits;
mod seeds;
