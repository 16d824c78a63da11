//! OpenControlPlane's own manifests, which are not part of this repository.

use std::path::{Path, PathBuf};

use berth_model::manifest;
use berth_tests::*;

/// The folder with their files. Without one, the calling test is skipped.
pub fn outside() -> Option<PathBuf> {
    needs("BERTH_OUTSIDE").map(|folder| Path::new(&folder).join("opencontrolplane"))
}

/// The first object in a file.
pub fn read(file: PathBuf) -> Value {
    manifest::parse(&std::fs::read(file).unwrap()).unwrap().remove(0).object
}
