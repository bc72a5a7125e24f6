//! Checks that the links in the repository's Markdown files lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use integration_tests::tools::in_checkout;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use walkdir::{DirEntry, WalkDir};

/// Every Markdown file outside hidden folders and the folders that git ignores.
fn markdown_files() -> Vec<PathBuf> {
    let is_ours = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !name.starts_with('.') && !["target", "demo"].contains(&&*name)
    };
    let entries = WalkDir::new(in_checkout("")).min_depth(1).into_iter();
    entries
        .filter_entry(is_ours)
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension().is_some_and(|it| it == "md"))
        .collect()
}

fn parse(markdown: &str) -> Parser<'_> {
    Parser::new_ext(markdown, Options::ENABLE_TABLES)
}

/// The anchors that GitHub gives to the headings.
fn anchors(markdown: &str) -> Vec<String> {
    let (mut anchors, mut text) = (Vec::new(), String::new());
    for event in parse(markdown) {
        match event {
            Event::Start(Tag::Heading { .. }) => text.clear(),
            Event::Text(piece) | Event::Code(piece) => text += &piece,
            Event::End(TagEnd::Heading(_)) => {
                let mut anchor = text.to_lowercase().replace(' ', "-");
                anchor.retain(|it| it.is_alphanumeric() || it == '-' || it == '_');
                anchors.push(anchor);
            }
            _ => {}
        }
    }
    anchors
}

/// The file and the anchor of each link and image in `page`, except those on other sites.
fn relative_links(page: &Path) -> Vec<(PathBuf, Option<String>)> {
    let markdown = fs::read_to_string(page).unwrap();
    let urls = parse(&markdown).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url),
        _ => None,
    });
    urls.filter(|url| !url.contains("://"))
        .map(|url| match url.split_once('#') {
            Some(("", anchor)) => (page.to_owned(), Some(anchor.to_owned())),
            Some((path, anchor)) => (page.with_file_name(path), Some(anchor.to_owned())),
            None => (page.with_file_name(&*url), None),
        })
        .collect()
}

fn broken_links(page: &Path) -> Vec<(PathBuf, Option<String>)> {
    let mut links = relative_links(page);
    links.retain(|(file, anchor)| match anchor {
        Some(anchor) => !fs::read_to_string(file).is_ok_and(|it| anchors(&it).contains(anchor)),
        None => !file.exists(),
    });
    links
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let pages = markdown_files();
    assert!(pages.contains(&in_checkout("docs/guides/install.md")));
    let broken = pages.iter().map(|page| (page, broken_links(page)));
    let broken: Vec<_> = broken.filter(|(_, links)| !links.is_empty()).collect();
    assert!(broken.is_empty(), "broken links: {broken:#?}");
}

#[test]
fn the_readme_links_to_every_page_of_the_manual() {
    let links = relative_links(&in_checkout("README.md"));
    let mut unlisted = markdown_files();
    unlisted.retain(|page| {
        page.starts_with(in_checkout("docs")) && links.iter().all(|(file, _)| file != page)
    });
    assert!(unlisted.is_empty(), "not in the README: {unlisted:#?}");
}

#[test]
fn a_missing_file_or_anchor_is_a_broken_link() {
    let folder = tempfile::tempdir().unwrap();
    let page = folder.path().join("page.md");
    let markdown = "# The `run` command, again
[fine](#the-run-command-again) [fine](page.md) `[code](absent.md)`

[no file](gone.md) [no anchor](page.md#gone)";
    fs::write(&page, markdown).unwrap();
    let expected = [
        (folder.path().join("gone.md"), None),
        (page.clone(), Some("gone".to_owned())),
    ];
    assert_eq!(broken_links(&page), expected);
}
