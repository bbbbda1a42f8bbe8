//! `stepdown doctor` checks an installation and says how to fix what is wrong with it.
//!
//! A cluster ([`live`], and [`probing`] on request) or manifests ([`files`]) fill an [`inventory`]. The pure functions in
//! [`checks`] turn that into a [`report`], which is printed as text ([`render`]) or as data.

mod allowance;
mod checks;
mod documents;
mod drain_plans;
mod files;
mod installation;
mod inventory;
mod live;
mod probing;
mod render;
mod report;
mod syntax;
#[cfg(test)]
mod tests;

use std::{path::PathBuf, process::ExitCode};

use super::{
    kubectl::Connection,
    output::{self, Failure, Format, Palette},
};
use crate::model::names::first_few;

#[derive(Debug, clap::Args)]
#[command(after_help = "Exits 0 with no finding, 1 with findings, and 2 if it cannot tell.")]
pub struct Args {
    /// Check manifests instead of a cluster: a file, a folder, or - for standard input
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Also read the folders within a folder
    #[arg(short = 'R', long, requires = "filename")]
    recursive: bool,
    /// Also send each ready pod the GET requests that its plan declares as safe
    #[arg(long, conflicts_with = "filename")]
    probe: bool,
    /// Format of the report
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    connection: Connection,
}

impl Args {
    pub async fn run(self) -> Result<ExitCode, Failure> {
        let (inventory, passed_over) = if self.filename.is_empty() {
            let (client, scope) = self.connection.connect().await?;
            let mut inventory = live::read(&client, &scope).await?;
            if self.probe {
                inventory.probed = Some(probing::run(&client, &inventory).await);
            }
            (inventory, Vec::new())
        } else {
            files::read(
                &self.filename,
                self.recursive,
                self.connection.namespace.as_deref(),
            )
            .map_err(Failure::new)?
        };
        let mut report = checks::run(inventory);
        if !passed_over.is_empty() {
            let hint = if self.recursive { "" } else { "; -R does" };
            report.skip(
                "files",
                format!("did not enter {}{hint}", first_few(passed_over)),
            );
        }
        match self.output {
            Format::Text => output::print(&render::text(&report, Palette::of_stdout()))?,
            format => output::print_data(&report, format)?,
        }
        Ok(report.exit_code().into())
    }
}
