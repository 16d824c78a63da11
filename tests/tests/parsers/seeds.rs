//! Checks that the fuzz targets compile, and that their assertions hold for the seed inputs in `examples/`. This needs
//! neither libFuzzer nor a second build of the dependencies.

#[path = "../../fuzz/targets/events.rs"]
mod events;
#[path = "../../fuzz/targets/subjects.rs"]
mod subjects;
#[path = "../../fuzz/targets/templates.rs"]
mod templates;

use std::path::Path;

use berth_host::files;

#[test]
fn the_fuzz_targets_hold_for_every_example() {
    fn check(path: &Path) -> usize {
        if path.is_dir() {
            return files::entries(path).iter().map(|entry| check(entry)).sum();
        }
        println!("{}", path.display());
        let bytes = std::fs::read(path).unwrap();
        events::check(&bytes);
        subjects::check(&bytes);
        templates::check(&bytes);
        1
    }
    assert!(check(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples")) > 10);
}
