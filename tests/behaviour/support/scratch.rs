//! A temporary directory in which a test writes files and runs the real binary.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use super::command_result::CommandResult;
use super::database::{is_database, run_sql};
use super::samples::build_envelope;

pub const BINARY: &str = env!("CARGO_BIN_EXE_idempotency-check");

pub struct Scratch {
    directory: tempfile::TempDir,
    /// The name or URL that was passed to [`Self::with_journal`].
    journal: Option<String>,
}

impl Scratch {
    /// Creates a directory with the file `e`, the envelope of operation `pay` with amount 100.
    pub fn new() -> Self {
        let scratch = Self {
            directory: tempfile::tempdir().unwrap(),
            journal: None,
        };
        scratch.write("e", build_envelope("pay", 100));
        scratch
    }

    /// Like [`Self::new`], and initializes an empty `journal`.
    pub fn with_journal(journal: &str) -> Self {
        let mut scratch = Self::new();
        if is_database(journal) {
            let schemas = "idempotency_check, idempotency_check_migrated";
            run_sql(journal, &format!("drop schema if exists {schemas} cascade"));
        }
        scratch.journal = Some(journal.into());
        scratch.run(&["init", journal]).assert_exit_code(0);
        scratch
    }

    /// Like [`Self::with_journal`], but migrates the JSON Lines text `records` to a new `journal`.
    pub fn with_records(journal: &str, records: &str) -> Self {
        let mut scratch = Self::new();
        scratch.journal = Some(journal.into());
        scratch.write("source.jsonl", records);
        scratch
            .run(&["migrate", "source.jsonl", journal])
            .assert_exit_code(0);
        scratch
    }

    /// Returns the path of `name` in the directory. A database URL is returned unchanged.
    pub fn path(&self, name: &str) -> PathBuf {
        match is_database(name) {
            true => name.into(),
            false => self.directory.path().join(name),
        }
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn append(&self, name: &str, text: &str) {
        let file = File::options()
            .append(true)
            .create(true)
            .open(self.path(name));
        file.unwrap().write_all(text.as_bytes()).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Sets `at` in every record of a JSON Lines file. The checksum does not cover that field.
    pub fn set_record_times(&self, name: &str, time: SystemTime) {
        let timestamp = humantime::format_rfc3339_seconds(time).to_string();
        let text = self.read(name);
        let mut fragments = text.split(r#""at":""#);
        let prefix = fragments.next().unwrap().to_owned();
        let updated_fragments =
            fragments.map(|rest| format!(r#""at":"{timestamp}{}"#, &rest[timestamp.len()..]));
        self.write(name, prefix + &String::from_iter(updated_fragments));
    }

    /// Dates every record in a JSON Lines file to 2001, which is before this host's boot.
    pub fn backdate(&self, name: &str) {
        self.set_record_times(
            name,
            SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000),
        );
    }

    /// Writes the envelope of operation `id` to a file named `id`, and returns that name.
    pub fn write_envelope(&self, id: impl ToString) -> String {
        let id = id.to_string();
        self.write(&id, build_envelope(&id, 100));
        id
    }

    /// Returns the file of `journal` that stores operation `pay`: for a directory, its shard.
    pub fn get_pay_shard_path(journal: &str) -> String {
        let shard = if journal.ends_with('/') {
            "24d.jsonl"
        } else {
            ""
        };
        format!("{journal}{shard}")
    }

    pub fn build_checker_command(&self, arguments: &[&str]) -> Command {
        self.build_command(BINARY, arguments)
    }

    pub fn run(&self, arguments: &[&str]) -> CommandResult {
        self.build_checker_command(arguments)
            .output()
            .unwrap()
            .into()
    }

    /// Like [`Self::run`], but splits `line` at spaces. The argument `JOURNAL` is replaced by the
    /// journal that was passed to [`Self::with_journal`].
    pub fn run_line(&self, line: &str) -> CommandResult {
        let arguments = line.split(' ').map(|argument| match &self.journal {
            Some(journal) if argument == "JOURNAL" => journal,
            _ => argument,
        });
        self.run(&Vec::from_iter(arguments))
    }

    /// Runs a script, in which `idempotency-check` is the binary under test.
    pub fn run_shell(&self, script: &str) -> CommandResult {
        let directory = Path::new(BINARY).parent().unwrap().display();
        let search_path = format!("{directory}:{}", std::env::var("PATH").unwrap());
        self.build_command("sh", &["-c", script])
            .env("PATH", search_path)
            .output()
            .unwrap()
            .into()
    }

    /// Claims `e` for a worker that then exits. With [`Self::run`], the worker is the test's process.
    pub fn claim_and_exit(&self, journal: &str) -> CommandResult {
        self.run_shell(&format!("idempotency-check claim e '{journal}'; exit"))
    }

    /// Spawns one process for each of `lines` before it waits for any of them.
    pub fn run_concurrently(&self, lines: impl IntoIterator<Item = String>) -> Vec<CommandResult> {
        let spawn = |line: String| {
            self.build_checker_command(&line.split(' ').collect::<Vec<_>>())
                .spawn()
                .unwrap()
        };
        let children: Vec<_> = lines.into_iter().map(spawn).collect();
        children
            .into_iter()
            .map(|child| child.wait_with_output().unwrap().into())
            .collect()
    }

    /// Returns the bytes of every file in the directory tree, and the rows of a database journal.
    pub fn take_snapshot(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut files, mut directories) = (BTreeMap::new(), vec![self.path("")]);
        while let Some(directory) = directories.pop() {
            for entry in fs::read_dir(directory).unwrap() {
                let path = entry.unwrap().path();
                directories.extend(path.is_dir().then(|| path.clone()));
                files.insert(path.clone(), fs::read(&path).unwrap_or_default());
            }
        }
        if let Some(url) = self.journal.as_ref().filter(|journal| is_database(journal)) {
            let rows = run_sql(
                url,
                "select * from idempotency_check.records order by key, position",
            );
            files.insert(url.into(), rows.into());
        }
        files
    }

    /// Asserts that `action` creates, removes and modifies no file and no database row.
    #[track_caller]
    pub fn assert_unchanged<T>(&self, action: impl FnOnce() -> T) -> T {
        let original_snapshot = self.take_snapshot();
        let result = action();
        assert!(original_snapshot == self.take_snapshot(), "files changed");
        result
    }

    pub fn count_hidden_files(&self) -> usize {
        let names = fs::read_dir(self.path(""))
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        names
            .filter(|name| name.as_encoded_bytes().starts_with(b"."))
            .count()
    }

    pub fn build_command(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(self.directory.path());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }
}
