//! `midge top`: samples a node at intervals, and shows it live or prints it once.

mod model;
mod screen;

use std::io::{self, IsTerminal};
use std::time::Duration;

use ratatui::crossterm::event::{Event, KeyCode, KeyEvent, KeyModifiers};
use tokio::time::{Instant, sleep_until};

use crate::connection::Target;
use crate::interrupt::Interrupt;
use crate::monitoring::{MonitorArgs, Node};
use crate::{terminal, units};
use model::{Model, Sample, Sort};
use screen::Screen;

/// Sampling faster would load the node, and tell nothing more.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
#[command(after_help = "Keys: s changes the order, arrows scroll, q quits.

Examples:
  midge top --monitor localhost:8222
  midge top node2 --user admin --password secret --sort pending
  midge top --monitor localhost:8222 --once")]
pub(super) struct Args {
    /// The node's name or id; without it, the node that is reached first
    name: Option<String>,
    #[command(flatten)]
    monitor: MonitorArgs,
    /// The order of the connections; `to` and `from` are the client's view
    #[arg(long, value_enum, default_value_t)]
    sort: Sort,
    /// How many connections to fetch
    #[arg(short = 'n', long, default_value_t = 1024, value_parser = clap::value_parser!(u32).range(1..))]
    conns: u32,
    /// The time between samples
    #[arg(short = 'd', long, value_name = "DURATION", default_value = "1s", value_parser = parse_interval)]
    interval: Duration,
    /// Print one interval as text and exit, as happens when stdout is no terminal
    #[arg(long)]
    once: bool,
}

/// The official command takes a bare number of seconds.
fn parse_interval(text: &str) -> Result<Duration, String> {
    units::parse_duration(text)
        .or_else(|error| units::parse_duration(&format!("{text}s")).map_err(|_| error))
}

pub(super) async fn run(args: Args, target: Target) -> anyhow::Result<()> {
    let mut sampler = Sampler { args: &args, target: &target, node: None, due: Instant::now() };
    let mut model = Model::new(sampler.next(args.sort).await?, args.sort);
    if args.once || !io::stdout().is_terminal() {
        model.update(sampler.next(args.sort).await);
        if let Some(error) = model.failure {
            return Err(error);
        }
        let (summary, table) = (model.summary().join("\n"), terminal::table(&model.rows()));
        return terminal::output(format!("{summary}\n\n{table}"));
    }

    let interrupt = Interrupt::catch()?;
    let mut screen = Screen::open()?;
    loop {
        let mut sample = std::pin::pin!(sampler.next(model.sort));
        loop {
            screen.draw(&model)?;
            let event = tokio::select! {
                sample = &mut sample => break model.update(sample),
                event = screen.next_event() => event?,
                () = interrupt.wait() => return Ok(()),
            };
            match event {
                Event::Key(key) if key.is_release() => {}
                Event::Key(key) if means_quit(key) => return Ok(()),
                Event::Key(KeyEvent { code: KeyCode::Char('s'), .. }) => model.sort_by_next(),
                Event::Key(key) => screen.scroll(key.code),
                _ => {}
            }
        }
    }
}

fn means_quit(key: KeyEvent) -> bool {
    let is_ctrl_c = key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL);
    is_ctrl_c || matches!(key.code, KeyCode::Char('q') | KeyCode::Esc)
}

struct Sampler<'a> {
    args: &'a Args,
    target: &'a Target,
    /// Dropped after a failure and looked for afresh, since a restarted node has a new id.
    node: Option<Node>,
    due: Instant,
}

impl Sampler<'_> {
    async fn next(&mut self, sort: Sort) -> anyhow::Result<Sample> {
        sleep_until(self.due).await;
        self.due = Instant::now() + self.args.interval.max(SHORTEST_INTERVAL);
        let mut node = match self.node.take() {
            Some(node) => node,
            None => Node::find(&self.args.monitor, self.target, self.args.name.as_deref()).await?,
        };
        let (varz, taken) = (node.varz().await?, Instant::now());
        let connections = node.connz(&sort.name(), self.args.conns).await?.connections;
        self.node = Some(node);
        Ok(Sample { taken, varz, connections })
    }
}
