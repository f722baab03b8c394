//! A report for a terminal, on one screen.

use crate::text::{clipped, count, listed};
use crate::{Cause, Link, Report, Stage, Standing};

const SCREEN_LINES: usize = 24;
const MOST_UNCHECKED: usize = 3;

#[derive(Clone, Copy)]
pub struct Style {
    pub has_colour: bool,
    pub width: usize,
}

/// How much is shown: causes in full, lines of evidence for each, further causes by their summary, and moments.
#[derive(Clone, Copy)]
struct Detail(usize, usize, usize, usize);

/// The first that fits the screen is used, or else the last.
const DETAILS: [Detail; 6] = [
    Detail(3, 8, 8, 20),
    Detail(2, 6, 8, 14),
    Detail(1, 6, 10, 12),
    Detail(1, 5, 6, 8),
    Detail(1, 4, 4, 6),
    Detail(1, 3, 2, 4),
];

const BOLD: &str = "1";
const FAINT: &str = "2";
const RED: &str = "1;31";
const GREEN: &str = "32";
const YELLOW: &str = "33";
const CYAN: &str = "36";

struct Page {
    style: Style,
    lines: Vec<String>,
}

impl Report {
    pub fn render(&self, style: Style) -> String {
        let mut pages = DETAILS.iter().map(|detail| Page::of(self, style, *detail));
        let first = pages.next().unwrap_or_default();
        pages.fold(first, |page, next| if page.len() <= SCREEN_LINES { page } else { next }).join("\n")
    }
}

impl Page {
    fn of(report: &Report, style: Style, Detail(in_full, evidence, in_short, moments): Detail) -> Vec<String> {
        let mut page = Self { style, lines: Vec::new() };
        page.headline(report);
        report.chain.iter().for_each(|link| page.link(link));
        for (place, cause) in report.causes.iter().enumerate().take(in_full) {
            page.cause(cause, if place == 0 { "Cause" } else { "Also" }, evidence);
        }
        let others = report.causes.get(in_full..).unwrap_or_default();
        page.gap_before(others);
        for cause in others.iter().take(in_short) {
            let text = clipped(&format!("{}: {}", name(cause), cause.summary), style.width.saturating_sub(7));
            page.lines.push(format!("{}{text}", page.paint(RED, "Also   ")));
        }
        if let Some(more) = others.len().checked_sub(in_short).filter(|more| *more > 0) {
            page.lines.push(format!("       and {more} more, which `-o json` shows"));
        }
        page.timeline(report, moments);
        page.unchecked(report);
        page.lines
    }

    fn headline(&mut self, report: &Report) {
        let is_waiting = report.chain.iter().any(|link| link.standing == Standing::Waiting);
        let (colour, verdict) = match (report.causes.len(), report.healthy) {
            (0, false) => (YELLOW, "could not be checked in full. No fault was found in the rest.".into()),
            (0, true) if is_waiting => (GREEN, "is still changing, and shows no fault so far.".into()),
            (0, true) if report.unchecked.is_empty() => (GREEN, "is healthy.".into()),
            (0, true) => (GREEN, "shows no fault in what could be checked.".into()),
            (number, _) => (RED, format!("has {}.", count(number, "problem"))),
        };
        let subject = report.subject.replacen("the cluster", "The cluster", 1);
        self.lines.push(format!("{} {}", self.paint(BOLD, &subject), self.paint(colour, &verdict)));
    }

    fn link(&mut self, link: &Link) {
        let (colour, mark) = match link.standing {
            Standing::Working => (GREEN, "✓"),
            Standing::Waiting => (YELLOW, "…"),
            Standing::Unchecked => (YELLOW, "?"),
            Standing::Broken => (RED, "✗"),
        };
        let stage = if link.stage == Stage::Dns { "DNS".into() } else { format!("{:?}", link.stage) };
        let detail = clipped(&link.detail, self.style.width.saturating_sub(16));
        self.lines.push(format!("  {} {stage:<12}{detail}", self.paint(colour, mark)));
    }

    fn cause(&mut self, cause: &Cause, title: &str, most_evidence: usize) {
        self.lines.push(String::new());
        let code = self.paint(FAINT, &format!("({})", cause.code));
        self.lines.push(format!(
            "{}{} {code}",
            self.paint(RED, &format!("{title:<7}")),
            self.paint(BOLD, &name(cause))
        ));
        self.paragraph("       ", &cause.summary, 3);
        cause.evidence.iter().take(most_evidence).for_each(|line| self.paragraph("       - ", line, 3));
        if !cause.affects.is_empty() {
            self.paragraph("       ", &format!("It affects {}.", listed(cause.affects.iter().rev())), 2);
        }
        let (advice, commands) = cause.fix.split_once('\n').unwrap_or_default();
        let first = self.lines.len();
        self.paragraph("       ", advice.trim_start_matches("# "), 3);
        let title = self.paint(GREEN, "Fix    ");
        self.lines.get_mut(first).into_iter().for_each(|line| line.replace_range(..7, &title));
        // Never broken, so that they can be pasted.
        let commands: Vec<_> = commands.lines().map(|line| format!("       {}", self.paint(CYAN, line))).collect();
        self.lines.extend(commands);
    }

    fn timeline(&mut self, report: &Report, most: usize) {
        let mut moments: Vec<_> = report.timeline.iter().collect();
        // The oldest changes give way before any outage does.
        while moments.len() > most {
            moments.remove(moments.iter().position(|it| !it.outage).unwrap_or(0));
        }
        if !moments.is_empty() {
            self.lines.extend([String::new(), self.paint(BOLD, "Timeline (UTC)")]);
        }
        let is_one_day = moments
            .iter()
            .all(|it| it.time.strftime("%F").to_string() == jiff::Timestamp::now().strftime("%F").to_string());
        for moment in moments {
            let time = moment.time.strftime(if is_one_day { "%T" } else { "%b %d %T" }).to_string();
            let first = self.lines.len();
            let text = format!("{}: {}", moment.object, moment.what);
            self.paragraph(&" ".repeat(time.len() + 4), &text, if moment.outage { 2 } else { 1 });
            let shown = self.paint(if moment.outage { YELLOW } else { FAINT }, &time);
            self.lines.get_mut(first).into_iter().for_each(|line| line.replace_range(2..time.len() + 2, &shown));
        }
    }

    fn unchecked(&mut self, report: &Report) {
        let mut reasons: Vec<(&str, Vec<&str>)> = Vec::new();
        for it in &report.unchecked {
            match reasons.iter_mut().find(|(why, _)| *why == it.why) {
                Some((_, all)) => all.push(&it.what),
                None => reasons.push((&it.why, vec![&it.what])),
            }
        }
        self.gap_before(&reasons);
        for (why, all) in reasons.iter().take(MOST_UNCHECKED) {
            let text = clipped(&format!("{}: {why}.", listed(all)), self.style.width.saturating_sub(13));
            self.lines.push(format!("{} {text}", self.paint(YELLOW, "Not checked:")));
        }
        if reasons.len() > MOST_UNCHECKED {
            self.lines.push(format!("{} more, which `-o json` shows.", self.paint(YELLOW, "Not checked:")));
        }
    }

    fn gap_before<T>(&mut self, items: &[T]) {
        self.lines.extend((!items.is_empty()).then(String::new));
    }

    /// `lead` starts the first line, and the others are indented as far.
    fn paragraph(&mut self, lead: &str, text: &str, most_lines: usize) {
        let (room, mut lines) = (self.style.width.saturating_sub(lead.len()).max(20), Vec::<String>::new());
        for word in text.split(' ') {
            let is_last = lines.len() == most_lines;
            match lines.last_mut().filter(|line| is_last || line.chars().count() + word.chars().count() < room) {
                Some(line) => line.extend([" ", word]),
                None => lines.push(word.into()),
            }
        }
        let indent = " ".repeat(lead.len());
        let leads = [lead].into_iter().chain(std::iter::repeat(&*indent));
        self.lines.extend(leads.zip(lines).map(|(lead, line)| format!("{lead}{}", clipped(&line, room))));
    }

    fn paint(&self, colour: &str, text: &str) -> String {
        if self.style.has_colour { format!("\u{1b}[{colour}m{text}\u{1b}[0m") } else { text.into() }
    }
}

fn name(cause: &Cause) -> String {
    if cause.namespace.is_empty() { cause.object.clone() } else { format!("{} in {}", cause.object, cause.namespace) }
}
