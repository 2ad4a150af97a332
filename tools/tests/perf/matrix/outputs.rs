//! The summary and the page.

use super::{FORMAT_1, Folder};

/// The Markdown and the page of a history's last run.
fn render(history: &str) -> (String, String) {
    let folder = Folder::with("");
    folder.write("h.json", history);
    let output = folder.command("--history h.json --last --html h.html --markdown h.md").output();
    let output = output.unwrap();
    assert_eq!((output.status.code(), output.stdout), (Some(1), folder.read("h.md").into()));
    (folder.read("h.md"), folder.read("h.html"))
}

/// B1
#[test]
fn both_say_what_regressed_since_when_and_the_page_needs_no_other_file() {
    let (markdown, page) = render(FORMAT_1);
    for text in [&markdown, &page] {
        let part =
            |from: &str, to: &str| text.split_once(from).unwrap().1.split_once(to).unwrap().0;
        let regressed = part("Regressed", "Never passed");
        for words in ["regressed since v2 ", "2026-03-02", "230 ns", "140 ns", "regressed since v1"]
        {
            assert!(regressed.contains(words), "{words}: {regressed}");
        }
        assert!(!regressed.contains("am_bw") && !regressed.contains("tag_lat"), "{regressed}");
        assert!(part("Never passed", "Noise").contains("am_bw blocking 1 MiB, dc"));
        assert!(part("Noise", "Improved").contains("took 331 ns"));
        let gaps = part("Gaps", "Skipped");
        assert!(gaps.contains("2.10 GB/s") && gaps.contains("8.20 GB/s"), "{gaps}");
        assert!(part("Skipped", "shm, heap").contains("CUDA shows no GPU"));
    }
    assert_eq!(page.matches("<figure>").count(), 4);
    assert!(page.contains("<title>v3: 230 ns</title>") && page.contains("Latency of the model"));
    for load in ["<script", "<link", "src=", "url(", "@import"] {
        assert!(!page.contains(load), "{load}");
    }
    assert_eq!(page.matches("href=").count(), page.matches("href=\"#").count());
}

#[test]
fn text_from_users_and_cards_stays_text() {
    let nasty = r#"<x y=\"&'>|[a](b)\n\u001b"#;
    let words = ["Nightly", "v1", "v3", "v4", "node01", "Example", "kernel", "6.12", "mlx5_0"];
    let words = words.into_iter().chain(["drop=", "CREATE_DCT", "CUDA shows"]);
    let history = words
        .fold(FORMAT_1.into(), |text: String, word| text.replace(word, &format!("{word}{nasty}")));
    let ((markdown, page), (tame_markdown, tame_page)) = (render(&history), render(FORMAT_1));
    let marks = |text: &str, marks: &str| {
        Vec::from_iter(text.matches(|c| marks.contains(c)).map(str::to_owned))
    };
    assert_eq!(marks(&page, "<>\"\n\x1b"), marks(&tame_page, "<>\"\n\x1b"));
    assert!(page.contains(r"<h1>Nightly&lt;x y=&quot;&amp;'&gt;|[a](b)\n\u{1b}</h1>"));
    let unescaped = markdown.replace(r"\|", "").replace(r"\[", "");
    assert_eq!(marks(&unescaped, "<>|[\n\x1b"), marks(&tame_markdown, "<>|[\n\x1b"));

    let folder = Folder::with(&format!(
        "title = \"{nasty}\"\ntransports = 'rc'\ndevice = \"mlx5_9\\u001b\""
    ));
    let listed = folder.command("m.toml --list").output().unwrap();
    assert!(![listed.stdout, listed.stderr].concat().contains(&0x1b));
    folder.write("h.json", &history);
    assert_eq!(folder.run("--history h.json --last", 1)["title"], "Nightly<x y=\"&'>|[a](b)\n\x1b");
}
