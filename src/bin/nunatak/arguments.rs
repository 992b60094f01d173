//! The command line.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{CommandFactory, FromArgMatches, Parser, ValueHint};

use crate::output::Format;

/// Words that are kept for subcommands.
const RESERVED: [&str; 5] = ["test", "completions", "scheduler", "executor", "serve"];

/// SQL on Apache Iceberg and Delta Lake tables. With neither -c nor -f, it reads piped input or opens a prompt.
#[derive(Debug, Parser)]
#[command(name = "nunatak", version, after_help = AFTER_HELP, args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub subcommand: Option<Subcommand>,

    /// The folder of the catalog `main`, made at the first write
    #[arg(default_value = "./warehouse", value_hint = ValueHint::DirPath)]
    pub warehouse: PathBuf,
    /// Runs SQL. Several -c and -f run in the order given, up to the first error
    #[arg(short = 'c', long = "command", value_name = "SQL", allow_hyphen_values = true)]
    commands: Vec<String>,
    /// Runs a file of SQL
    #[arg(short = 'f', long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How to print results
    #[arg(long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    pub format: Format,
    /// Prints each statement's time to standard error
    #[arg(long)]
    pub timing: bool,
    /// The SQL that statements are in: datafusion or spark [default: datafusion]
    #[arg(long, value_name = "NAME")]
    pub dialect: Option<nunatak::Dialect>,
    /// Refuses every statement that writes
    #[arg(long)]
    pub read_only: bool,

    /// Bounds the memory of queries, writes and the cache, such as 512M or 2G [default: 70% of what the process may use]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,
    /// Keeps the data files that are read from buckets in this folder, for later runs
    #[arg(long, value_name = "FOLDER")]
    pub disk_cache: Option<PathBuf>,
    /// The most that the disk cache holds
    #[arg(long, value_name = "SIZE", value_parser = parse_size, default_value = "10G", requires = "disk_cache")]
    pub disk_cache_size: usize,
    /// How many cores to use [default: all]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Sends the work to a Ballista scheduler
    #[arg(long, value_name = "df://HOST:PORT", value_parser = parse_scheduler)]
    pub cluster: Option<String>,
    /// Binds $NAME to a string, and IDENTIFIER($NAME) to a name. NAME alone takes the environment's value
    #[arg(long = "var", value_name = "NAME[=VALUE]", value_parser = parse_variable)]
    pub variables: Vec<(String, String)>,
    #[arg(skip)]
    pub scripts: Vec<Script>,
}

#[derive(Debug, clap::Subcommand)]
pub enum Subcommand {
    /// Runs sqllogictest files, each in a new temporary warehouse
    #[command(after_help = TEST_EXAMPLES)]
    Test(Test),
    /// Serves a warehouse to PySpark, dbt and Flight SQL clients
    #[cfg(feature = "serve")]
    Serve(Serve),
    /// Starts the scheduler of a cluster
    Scheduler(Scheduler),
    /// Starts an executor, which runs a scheduler's tasks
    Executor(Executor),
    /// Prints a script that completes this command's options in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, clap::Args)]
pub struct Test {
    /// A folder stands for all the .slt files below it
    #[arg(required = true, value_name = "FILE_OR_FOLDER")]
    pub paths: Vec<PathBuf>,

    /// Writes the actual results into the files
    #[arg(long)]
    pub complete: bool,

    /// Writes a JUnit XML report
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,

    /// How many files to run at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,

    /// Binds $NAME to a string. NAME alone takes the environment's value
    #[arg(long = "var", value_name = "NAME[=VALUE]", value_parser = parse_variable)]
    pub variables: Vec<(String, String)>,

    /// Sends the work to a Ballista scheduler, whose executors see this machine's temporary folder
    #[arg(long, value_name = "df://HOST:PORT", value_parser = parse_scheduler)]
    pub cluster: Option<String>,
}

#[cfg(feature = "serve")]
#[derive(Debug, clap::Args)]
pub struct Serve {
    /// The folder of the catalog `main`, which also keeps the users and their tokens
    #[arg(default_value = "./warehouse", value_hint = ValueHint::DirPath)]
    pub warehouse: PathBuf,
    /// The address to listen on; port 0 takes a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:15002")]
    pub listen: String,
    /// The server's certificate and those above it, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Asks for no token, and makes everyone on this machine the administrator
    #[arg(long, conflicts_with = "behind_proxy")]
    pub no_auth: bool,
    /// Says that a proxy provides TLS
    #[arg(long)]
    pub behind_proxy: bool,
    /// The SQL of Flight SQL clients: datafusion or spark [default: datafusion]
    #[arg(long, value_name = "NAME")]
    pub dialect: Option<nunatak::Dialect>,
    /// Bounds the memory of all clients together, such as 512M or 2G [default: 70% of what the process may use]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,
    /// How many cores to use [default: all]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Sends the work to a Ballista scheduler
    #[arg(long, value_name = "df://HOST:PORT", value_parser = parse_scheduler)]
    pub cluster: Option<String>,
    /// How long a session may go unused before it is closed [default: 3600]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    pub idle_timeout: Option<u64>,
    /// How many statements may run at once [default: 32]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    pub max_running: Option<u16>,
    /// How many more may wait for their turn [default: 256]
    #[arg(long, value_name = "N")]
    pub max_waiting: Option<u16>,
}

#[derive(Debug, clap::Args)]
pub struct Daemon {
    /// The address to listen on. Callers need the token in NUNATAK_CLUSTER_TOKEN, or in the user's token file
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    pub bind: IpAddr,
    /// The name by which other machines reach this one [default: that address]
    #[arg(long, value_name = "HOST")]
    pub external_host: Option<String>,
    /// Logs every job and task to standard error
    #[arg(short, long)]
    pub verbose: bool,
}

#[derive(Debug, clap::Args)]
pub struct Scheduler {
    #[command(flatten)]
    pub daemon: Daemon,
    /// The port for clients and executors; 0 takes a free one
    #[arg(long, default_value_t = 50050)]
    pub port: u16,
    /// How long an executor may be silent before it counts as lost
    #[arg(long, value_name = "SECONDS", default_value_t = 20, value_parser = clap::value_parser!(u64).range(3..=86_400))]
    pub executor_timeout: u64,
}

#[derive(Debug, clap::Args)]
pub struct Executor {
    /// The scheduler to work for
    #[arg(long, value_name = "df://HOST:PORT", default_value = "df://127.0.0.1:50050", value_parser = parse_scheduler)]
    pub scheduler: String,
    #[command(flatten)]
    pub daemon: Daemon,
    /// The port for shuffles and results; 0 takes a free one
    #[arg(long, default_value_t = 0)]
    pub port: u16,
    /// The port for the scheduler's orders; 0 takes a free one
    #[arg(long, value_name = "PORT", default_value_t = 0)]
    pub grpc_port: u16,
    /// How many cores to use [default: all]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Bounds the memory of all tasks together, such as 512M or 2G [default: 70% of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,
    /// Where to keep shuffles and spills [default: the temporary folder]
    #[arg(long, value_name = "FOLDER", value_hint = ValueHint::DirPath)]
    pub work_dir: Option<PathBuf>,
}

#[cfg(not(feature = "distributed"))]
pub const NOT_DISTRIBUTED: &str = "this build cannot use a cluster; build it with `--features distributed`";

const TEST_EXAMPLES: &str = "Examples:
  nunatak test sql-tests --junit report.xml
  nunatak test --complete sql-tests/new.slt";

const AFTER_HELP: &str = r#"Examples:
  Open a prompt on ./warehouse:
    nunatak
  Load a file into a table:
    nunatak -c "CREATE TABLE orders AS SELECT * FROM 'orders.csv'"
  Export from another warehouse, with no risk to it:
    nunatak /data/lake --read-only --format csv -c 'FROM orders' > orders.csv
  Run a script that says DELETE FROM IDENTIFIER($t) WHERE day < $day:
    nunatak -f prune.sql --var t=db.events --var day=2026-01-01
  Complete these options in bash:
    source <(nunatak completions bash)

Exit codes:
  1      the last statement failed and committed nothing
  2      wrong usage
  3      it lost to another writer, and can be run again
  4      its commit may or may not have succeeded
  128+N  signal N cancelled it"#;

#[derive(Debug, Clone)]
pub enum Script {
    Text(String),
    File(PathBuf),
}

impl Arguments {
    /// Exits with code 2 on wrong usage.
    pub fn read(words: impl IntoIterator<Item = std::ffi::OsString>) -> Self {
        let matches = Self::command().get_matches_from(words);
        let mut arguments = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        if let Some(word) = RESERVED.iter().find(|word| arguments.warehouse.as_os_str() == **word) {
            Self::command()
                .error(
                    ErrorKind::InvalidValue,
                    format!("'{word}' is kept for a subcommand; write a folder of that name as ./{word}"),
                )
                .exit();
        }
        let positions = |name| matches.indices_of(name).into_iter().flatten();
        let texts = positions("commands").zip(arguments.commands.drain(..).map(Script::Text));
        let mut scripts: Vec<_> =
            texts.chain(positions("files").zip(arguments.files.drain(..).map(Script::File))).collect();
        scripts.sort_by_key(|(position, _)| *position);
        arguments.scripts = scripts.into_iter().map(|(_, script)| script).collect();
        arguments
    }
}

fn parse_size(text: &str) -> Result<usize, String> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, unit) = lower.split_at(lower.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(lower.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|prefix| unit.strip_prefix(prefix).is_some_and(|rest| ["", "b", "ib"].contains(&rest)));
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number > 0.0 => Ok((number * 1024_f64.powi(power as i32)) as usize),
        _ => Err("expected a size such as 512M or 2G".to_owned()),
    }
}

#[cfg(feature = "distributed")]
fn parse_scheduler(text: &str) -> Result<String, nunatak::Error> {
    text.parse().map(|address: nunatak::cluster::Address| address.to_string())
}

#[cfg(not(feature = "distributed"))]
fn parse_scheduler(_: &str) -> Result<String, &'static str> {
    Err(NOT_DISTRIBUTED)
}

fn parse_variable(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        // Every user of the machine can read a command line, so that is no place for a secret.
        None if !text.is_empty() => match std::env::var(text) {
            Ok(value) => Ok((text.to_owned(), value)),
            Err(std::env::VarError::NotPresent) => {
                Err("expected NAME=VALUE, or the name of an environment variable that is set".to_owned())
            }
            Err(std::env::VarError::NotUnicode(_)) => Err("that environment variable is not UTF-8 text".to_owned()),
        },
        _ => Err("expected NAME=VALUE".to_owned()),
    }
}
