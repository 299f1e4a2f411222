//! Samples taken in turns, and the Markdown tables of their medians.

/// Each subject's samples. All subjects take their turn in every round, because the machine's
/// speed drifts.
pub struct Samples<S>(Vec<Vec<S>>);

pub async fn in_turns<T, S>(
    rounds: usize,
    subjects: &[T],
    mut measure: impl AsyncFnMut(&T) -> S,
) -> Samples<S> {
    let mut samples: Vec<_> = subjects.iter().map(|_| Vec::new()).collect();

    for _ in 0..rounds {
        for (subject, samples) in subjects.iter().zip(&mut samples) {
            samples.push(measure(subject).await);
        }
    }

    Samples(samples)
}

impl<S> Samples<S> {
    /// Prints each subject's median of one figure.
    pub fn print_by(&self, label: &str, figure: impl Fn(&S) -> f64) {
        let medians = self.0.iter().map(|samples| {
            let mut figures: Vec<_> = samples.iter().map(&figure).collect();
            figures.sort_by(f64::total_cmp);
            figures[figures.len() / 2]
        });

        let cells: Vec<_> = medians.map(format_cell).collect();
        println!("| {label} | {} |", cells.join(" | "));
    }
}

impl Samples<f64> {
    pub fn print(&self, label: &str) {
        self.print_by(label, |&figure| figure);
    }
}

pub fn print_heading(title: &str, columns: &[&str]) {
    println!("\n| {title} | {} |", columns.join(" | "));
    println!("|---|{}", "---|".repeat(columns.len()));
}

fn format_cell(figure: f64) -> String {
    if figure < 100.0 {
        format!("{figure:.1}")
    } else {
        format!("{figure:.0}")
    }
}
