//! The manual: the tutorial's commands work as they are written, and every link leads somewhere.

use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use berth_tests::*;

/// One shell block of the tutorial.
///
/// A block that opens with `sh` must succeed, one with `sh fails` must fail, and one with `sh skip` is not run. A
/// `text` block after it shows lines that it must print.
struct Step {
    script: String,
    should_succeed: bool,
    shown: String,
}

/// A page's fenced blocks, each as the words after its opening fence and its contents.
fn code_blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("\n```").skip(1).step_by(2).map(|block| block.split_once('\n').expect("a code block is empty"))
}

fn steps(page: &str) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for (info, contents) in code_blocks(page) {
        match info {
            "sh" | "sh fails" => {
                steps.push(Step { script: contents.into(), should_succeed: info == "sh", shown: String::new() })
            }
            "sh skip" => {}
            "text" => steps.last_mut().expect("an output comes before any command").shown += &format!("{contents}\n"),
            other => panic!("the tutorial has a block of the unknown type {other:?}, which would go untested"),
        }
    }
    steps
}

/// Whether a line is the one that the page shows, where `…` stands for any text. Columns may be of any width.
fn is_as_shown(line: &str, shown: &str) -> bool {
    let [line, shown] = [line, shown].map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
    let Some((start, after_start)) = shown.split_once('…') else { return line == shown };
    let (middle, end) = after_start.rsplit_once('…').unwrap_or(("", after_start));
    let between = line.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    between.and_then(|text| middle.split('…').try_fold(text, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

/// The first line that the page shows and the output lacks. The output may have other lines in between.
fn first_missing<'a>(output: &str, shown: &'a str) -> Option<&'a str> {
    let mut lines = output.lines();
    shown.lines().find(|shown| !lines.any(|line| is_as_shown(line, shown)))
}

#[test]
fn an_output_must_have_the_shown_lines_in_their_order() {
    let shown = "NAME   PHASE   …\nweb-…  Ready   …s";
    assert_eq!(first_missing("► waiting\nNAME PHASE AGE\nweb-1 Ready 5s\n", shown), None);
    for wrong in ["NAME PHASE AGE\nweb-1 Failed 5s", "NAME PHASE AGE\nweb-1 Ready 5m", "web-1 Ready 5s\nNAME PHASE AGE"]
    {
        assert_eq!(first_missing(wrong, shown), Some("web-…  Ready   …s"), "{wrong}");
    }
    assert_eq!(first_missing("not ready", "ready"), Some("ready"));
}

#[tokio::test]
async fn the_tutorials_commands_print_what_it_shows() {
    let Some(image) = image().await else { return };
    let steps = steps(&std::fs::read_to_string(root().join("docs/tutorial.md")).unwrap());
    assert!(steps.iter().any(|step| !step.shown.is_empty()), "no commands with outputs were found in the tutorial");

    // The tutorial uses the default state folder. Dropping `berth` purges that if a step fails.
    let mut berth = Berth::unstarted();
    berth.folder = berth.scratch.path().join(".berth");
    // In place of `cargo install`, the one step that is skipped.
    let programs = berth.scratch.path().join("bin");
    std::fs::create_dir(&programs).unwrap();
    std::os::unix::fs::symlink(program().canonicalize().unwrap(), programs.join("berth")).unwrap();
    berth.file("exported", "");

    for Step { script, should_succeed, shown } in steps {
        // Each step has a shell of its own, so the file `exported` carries the variables from one to the next.
        let whole = format!("exec 2>&1\nsource ./exported\nset -eo pipefail\n{script}\nexport -p >exported");
        let mut shell = tokio::process::Command::new("bash");
        shell
            .args(["-c", &whole])
            .current_dir(berth.scratch.path())
            .env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()))
            .env("BERTH_DOCKER_IMAGE", image)
            .env("BERTH_DOCKER_MEMORY", DOCKER_MEMORY)
            .env("KUBECACHEDIR", berth.scratch.path().join("cache"))
            .env_remove("BERTH_DIR")
            .env_remove("BERTH_BUS")
            .env_remove("BERTH_SUPERVISE")
            .env_remove("KUBECONFIG")
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let output = if should_succeed { succeeds(&mut shell).await } else { fails(&mut shell).await };
        if let Some(line) = first_missing(&output, &shown) {
            panic!("the tutorial shows {line:?} after\n{script}\nwhich printed\n{output}");
        }
    }
}

/// A page's lines outside its code blocks.
fn prose(page: &Path) -> Vec<String> {
    let (text, mut is_code) = (std::fs::read_to_string(page).unwrap(), false);
    let outside_code = text.lines().filter(|line| {
        is_code ^= line.trim_start().starts_with("```");
        !is_code
    });
    outside_code.map(String::from).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &String| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose(page).iter().filter(|line| line.starts_with('#')).map(anchor).collect()
}

/// The targets of a page's links and images, except those on other sites.
fn relative_links(page: &Path) -> Vec<String> {
    let mut links = Vec::new();
    for line in prose(page) {
        let outside_code: String = line.split('`').step_by(2).collect();
        let targets = outside_code.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        links.extend(targets.filter(|target| !target.contains("://")).map(String::from));
    }
    links
}

#[test]
fn every_relative_link_and_anchor_in_the_manual_resolves() {
    let mut pages: Vec<PathBuf> = [berth_host::files::entries(&root()), walk(&root().join("docs"))].concat();
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    assert!(relative_links(&root().join("README.md")).contains(&"docs/tutorial.md".into()));
    let mut broken = Vec::new();
    for page in &pages {
        for link in relative_links(page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            if !target.exists() || !anchor.is_empty() && !anchors(&target).iter().any(|known| known == anchor) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "these links lead nowhere:\n{}", broken.join("\n"));
}
