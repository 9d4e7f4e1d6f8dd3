//! `midge cluster`: the nodes, their routes, and what keeps them from being a full mesh.

use std::collections::BTreeMap;

use anyhow::bail;
use midge_proto::Printable;
use serde::Serialize;

use crate::connection::Target;
use crate::message::to_json_line;
use crate::monitoring::{self, MonitorArgs, Survey};
use crate::terminal::{self, status};
use crate::units;

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if a route is missing or a node does not answer.

Examples:
  midge cluster --user admin --password secret
  midge cluster --monitor node1:8222,node2:8222,node3:8222 --expect 3")]
pub(super) struct Args {
    #[command(flatten)]
    monitor: MonitorArgs,
    /// Fail if there are fewer nodes; nobody lists a node that has lost all its routes
    #[arg(long, value_name = "NODES")]
    expect: Option<usize>,
    /// Print one JSON object a node
    #[arg(short, long)]
    json: bool,
}

#[derive(Serialize)]
struct Node {
    id: String,
    name: String,
    /// Absent if the node is known only from the routes of others.
    #[serde(flatten)]
    report: Option<Report>,
}

#[derive(Serialize)]
struct Report {
    version: String,
    uptime: String,
    connections: u64,
    subscriptions: u64,
    routes: Vec<Route>,
    /// The names of the nodes that this one has no route to.
    missing_routes: Vec<String>,
}

#[derive(Serialize)]
struct Route {
    to: String,
    /// As the server writes it; absent until the server has measured it.
    rtt: Option<String>,
}

pub(super) async fn run(args: Args, target: Target) -> anyhow::Result<()> {
    let survey = monitoring::survey(&args.monitor, &target).await?;
    let nodes = mesh(&survey);
    if args.json {
        let mut lines = Vec::new();
        nodes.iter().try_for_each(|node| to_json_line(node, &mut lines))?;
        terminal::output(lines)?;
    } else {
        terminal::output(table(&nodes, if survey.asked_all { "no answer" } else { "not asked" }))?;
    }

    let mut problems = problems(&nodes, &survey);
    if let Some(expected) = args.expect.filter(|&expected| nodes.len() < expected) {
        problems.push(format!("only {} of {expected} nodes were found", nodes.len()));
    }
    let count = units::counted(nodes.len() as u64, "node");
    if !problems.is_empty() {
        bail!("the mesh is not whole: {}", problems.join("; "));
    } else if nodes.iter().all(|node| node.report.is_some()) {
        status!("{count}, full mesh");
    } else {
        status!("{count}; give every node's port to --monitor to check the whole mesh");
    }
    Ok(())
}

/// Every node that answered or that a route leads to, by name.
fn mesh(survey: &Survey) -> Vec<Node> {
    let routes = survey.nodes.iter().flat_map(|(_, routez)| &routez.routes);
    let heard_of = routes.map(|route| {
        let name = if route.remote_name.is_empty() { &route.remote_id } else { &route.remote_name };
        (&*route.remote_id, &**name)
    });
    let answered = survey.nodes.iter().map(|(varz, _)| (&*varz.server_id, varz.name()));
    let names: BTreeMap<_, _> = heard_of.chain(answered).filter(|(id, _)| !id.is_empty()).collect();
    let mut members: Vec<_> = names.into_iter().collect();
    members.sort_by_key(|&(_, name)| name);

    let report = |id: &str| {
        let (varz, routez) = survey.nodes.iter().find(|(varz, _)| varz.server_id == id)?;
        let (mut routes, mut missing_routes) = (Vec::new(), Vec::new());
        for &(peer, name) in members.iter().filter(|&&(peer, _)| peer != id) {
            let pool = routez.routes.iter().filter(|route| route.remote_id == peer);
            let rtts: Vec<_> = pool.map(|route| &route.rtt).collect();
            if rtts.is_empty() {
                missing_routes.push(name.to_owned());
            } else {
                let rtt = rtts.into_iter().find(|rtt| !rtt.is_empty()).cloned();
                routes.push(Route { to: name.to_owned(), rtt });
            }
        }
        Some(Report {
            version: varz.version(),
            uptime: varz.uptime.clone(),
            connections: varz.connections,
            subscriptions: varz.subscriptions,
            routes,
            missing_routes,
        })
    };
    let node =
        |&(id, name): &(&str, &str)| Node { id: id.into(), name: name.into(), report: report(id) };
    members.iter().map(node).collect()
}

fn problems(nodes: &[Node], survey: &Survey) -> Vec<String> {
    let of_node = |Node { name, report, .. }: &Node| match report {
        Some(Report { missing_routes, .. }) if !missing_routes.is_empty() => {
            Some(format!("{name} has no route to {}", missing_routes.join(", ")))
        }
        None if survey.asked_all => Some(format!("{name} did not answer")),
        _ => None,
    };
    let failures = survey.failures.iter().map(|error| format!("{error:#}"));
    nodes.iter().filter_map(of_node).chain(failures).collect()
}

fn table(nodes: &[Node], without_report: &str) -> String {
    let row = |Node { name, report, .. }: &Node| {
        let Some(report) = report else {
            return [name, "-", "-", "-", "-", &format!("({without_report})")].map(String::from);
        };
        let present = report
            .routes
            .iter()
            .map(|Route { to, rtt }| format!("{to} {}", rtt.as_deref().unwrap_or("?")));
        let missing = report.missing_routes.iter().map(|name| format!("{name} MISSING"));
        [
            name.clone(),
            report.version.clone(),
            report.uptime.clone(),
            units::grouped(report.connections),
            units::grouped(report.subscriptions),
            present.chain(missing).collect::<Vec<_>>().join(", "),
        ]
    };
    let heading = ["NODE", "VERSION", "UPTIME", "CONNS", "SUBS", "ROUTES"].map(String::from);
    let rows = nodes.iter().map(row).map(|row| row.map(|cell| Printable::line(&cell).to_string()));
    terminal::table(&[heading].into_iter().chain(rows).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// Each node answers with routes to the peers whose letters follow its own.
    fn problems_of(answers: &[&str], asked_all: bool) -> Vec<String> {
        let node = |letters: &&str| {
            let (id, peers) = letters.split_at(1);
            let routes: Vec<_> = peers.chars().map(|peer| json!({"remote_id": peer})).collect();
            let varz = from_value(json!({"server_id": id})).unwrap();
            (varz, from_value(json!({"server_id": id, "routes": routes})).unwrap())
        };
        let survey =
            Survey { nodes: answers.iter().map(node).collect(), asked_all, failures: vec![] };
        problems(&mesh(&survey), &survey)
    }

    #[test]
    fn pooled_routes_make_a_full_mesh_like_single_ones() {
        assert_eq!(problems_of(&["abbcc", "bac", "cab"], true), [""; 0]);
    }

    #[test]
    fn a_hole_is_reported_from_both_ends() {
        let expected = ["a has no route to c", "c has no route to a"];
        assert_eq!(problems_of(&["ab", "bac", "cb"], true), expected);
    }

    #[test]
    fn silence_is_a_problem_only_for_a_node_that_was_asked() {
        assert_eq!(problems_of(&["abc", "bac"], true), ["c did not answer"]);
        assert_eq!(problems_of(&["abc", "bac"], false), [""; 0]);
    }
}
