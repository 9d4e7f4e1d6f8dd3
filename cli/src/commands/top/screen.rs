//! The terminal while `top` has it: drawing, scrolling and keys.

use std::io;

use midge_proto::Printable;
use ratatui::crossterm::event::{self, Event, KeyCode};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{RenderDirection, Row, Sparkline, Table};
use ratatui::{DefaultTerminal, Frame};
use tokio::sync::mpsc;

use super::model::Model;
use crate::terminal::{self, Palette};

/// The columns that hold text. Figures are aligned to the right.
const TEXT_COLUMNS: [&str; 2] = ["NAME", "CLIENT"];

pub(super) struct Screen {
    terminal: DefaultTerminal,
    events: mpsc::Receiver<io::Result<Event>>,
    view: View,
}

impl Screen {
    pub(super) fn open() -> io::Result<Self> {
        let (sender, events) = mpsc::channel(1);
        let view = View { palette: Palette::of(&io::stdout()), first_row: 0, page: 1 };
        let screen = Self { terminal: ratatui::try_init()?, events, view };
        std::thread::Builder::new()
            .spawn(move || while sender.blocking_send(event::read()).is_ok() {})?;
        Ok(screen)
    }

    pub(super) async fn next_event(&mut self) -> io::Result<Event> {
        self.events.recv().await.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
    }

    pub(super) fn scroll(&mut self, key: KeyCode) {
        let View { first_row, page, .. } = self.view;
        self.view.first_row = match key {
            KeyCode::Up | KeyCode::Char('k') => first_row.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => first_row + 1,
            KeyCode::PageUp => first_row.saturating_sub(page),
            KeyCode::PageDown => first_row + page,
            KeyCode::Home => 0,
            KeyCode::End => usize::MAX,
            _ => first_row,
        };
    }

    pub(super) fn draw(&mut self, model: &Model) -> io::Result<()> {
        self.terminal.draw(|frame| self.view.draw(frame, model)).map(drop)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = ratatui::try_restore();
    }
}

struct View {
    palette: Palette,
    first_row: usize,
    /// How many rows fitted at the last drawing.
    page: usize,
}

impl View {
    fn draw(&mut self, frame: &mut Frame<'_>, model: &Model) {
        let [summary, charts, connections, footer] = Layout::vertical([
            Constraint::Length(5),
            Constraint::Length(4),
            Constraint::Fill(1),
            Constraint::Length(1),
        ])
        .areas(frame.area());
        let [node, load, incoming, outgoing] = model.summary().map(Line::from);
        let lines = vec![
            node.bold(),
            load,
            incoming.style(self.colour(Color::Green)),
            outgoing.style(self.colour(Color::Cyan)),
        ];
        frame.render_widget(Text::from(lines), summary);
        self.draw_charts(frame, charts, model);
        self.draw_connections(frame, connections, model);

        let line = match &model.failure {
            Some(error) => {
                let text = format!("Retrying: {}", Printable::line(&format!("{error:#}")));
                Line::styled(text, self.colour(Color::Red).bold())
            }
            None => Line::from(format!("q quit   s sort: {}   ↑↓ scroll", model.sort.name())).dim(),
        };
        frame.render_widget(line, footer);
    }

    fn draw_charts(&self, frame: &mut Frame<'_>, area: Rect, model: &Model) {
        let halves = Layout::horizontal([Constraint::Fill(1); 2]).spacing(2).split(area);
        for (side, (label, colour)) in
            [("in", Color::Green), ("out", Color::Cyan)].into_iter().enumerate()
        {
            let [chart, caption] =
                Layout::vertical([Constraint::Fill(1), Constraint::Length(1)]).areas(halves[side]);
            let rates: Vec<_> =
                model.history.iter().take(chart.width.into()).map(|rates| rates[side]).collect();
            let peak = crate::units::grouped(rates.iter().copied().max().unwrap_or(0));
            let bars = Sparkline::default().data(&rates).direction(RenderDirection::RightToLeft);
            frame.render_widget(bars.style(self.colour(colour)), chart);
            frame.render_widget(
                Line::from(format!("msgs/s {label}, peak {peak}")).dim().right_aligned(),
                caption,
            );
        }
    }

    fn draw_connections(&mut self, frame: &mut Frame<'_>, area: Rect, model: &Model) {
        let rows = model.rows();
        let (headings, connections) = (&rows[0], &rows[1..]);
        self.page = usize::from(area.height).saturating_sub(1);
        self.first_row = self.first_row.min(connections.len().saturating_sub(self.page));

        // Columns that do not fit are left out whole: a clipped figure would be a wrong one.
        let mut used = 0;
        let fitting = terminal::column_widths(&rows).into_iter().take_while(|width| {
            used += width + 2;
            used <= usize::from(area.width) + 2
        });
        let widths: Vec<_> = fitting.map(|width| width as u16).collect();
        let row = |cells: &[String]| {
            Row::new(cells.iter().zip(headings).take(widths.len()).map(|(cell, heading)| {
                let line = Line::from(cell.clone());
                if TEXT_COLUMNS.contains(&heading.as_str()) { line } else { line.right_aligned() }
            }))
        };
        let visible = connections[self.first_row..].iter().take(self.page).map(|cells| row(cells));
        let table =
            Table::new(visible, widths.clone()).header(row(headings).reversed()).column_spacing(2);
        frame.render_widget(table, area);
    }

    fn colour(&self, colour: Color) -> Style {
        if self.palette.has_colour { Style::new().fg(colour) } else { Style::new() }
    }
}
