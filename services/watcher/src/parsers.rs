//! The threads on which users' events are parsed.
//!
//! The rest of the watcher runs on one thread, which a large event would block for seconds. A thread for each user
//! would use too much memory, because one parse can take 300 MiB. So there is one thread for each of a few size
//! classes. An event never waits for a much larger one, and users take turns, since each has only one event in
//! progress.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, mpsc},
    thread,
};

use berth_model::manifest;
use tokio::sync::{Mutex, MutexGuard, oneshot};

/// The largest event, in bytes, for each of the threads for small events. One more thread takes all larger events.
const SIZES: [usize; 2] = [16 << 10, 256 << 10];
/// Each thread's stack size. It is as large as a main thread's, because the parser is recursive.
const STACK: usize = 8 << 20;

type Job = Box<dyn FnOnce() + Send>;

pub(crate) struct Parsers {
    small: Vec<(usize, Parser)>,
    large: Parser,
}

impl Parsers {
    pub fn start() -> io::Result<Self> {
        let small = SIZES.into_iter().map(|size| Ok((size, Parser::start()?))).collect::<io::Result<_>>()?;
        Ok(Self { small, large: Parser::start()? })
    }

    /// The thread for a small event; `None` for a large one. The payload's length alone does not decide, because YAML
    /// aliases can expand a short payload into a large event.
    pub async fn for_small(&self, payload: &Arc<[u8]>) -> Option<&Parser> {
        for (size, parser) in self.small.iter().filter(|(size, _)| payload.len() <= *size) {
            let (payload, size) = (payload.clone(), *size);
            if parser.turn().await.run(move || manifest::is_as_small_as(&payload, size)).await == Some(true) {
                return Some(parser);
            }
        }
        None
    }

    pub fn for_large(&self) -> &Parser {
        &self.large
    }
}

/// A handle to one parser thread. The thread ends when the handle is dropped.
pub(crate) struct Parser(Mutex<mpsc::Sender<Job>>);

/// A lock on a parser thread, which lets its holder run one job there.
pub(crate) struct Turn<'a>(MutexGuard<'a, mpsc::Sender<Job>>);

impl Parser {
    fn start() -> io::Result<Self> {
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::Builder::new().name("parser".into()).stack_size(STACK).spawn(move || {
            for job in jobs {
                let _ = catch_unwind(AssertUnwindSafe(job));
            }
        })?;
        Ok(Self(Mutex::new(sender)))
    }

    /// Waits until the thread is free. Callers are served in order of arrival, because Tokio's mutex is fair.
    pub async fn turn(&self) -> Turn<'_> {
        Turn(self.0.lock().await)
    }
}

impl Turn<'_> {
    /// Runs a job on the thread; `None` if it panics.
    pub async fn run<T: Send + 'static>(self, job: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let (sender, output) = oneshot::channel();
        self.0.send(Box::new(move || drop(sender.send(job())))).ok()?;
        output.await.ok()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_small_event_does_not_wait_for_a_larger_one() {
        let (parsers, (release, released)) = (Parsers::start().unwrap(), mpsc::channel::<()>());
        let payload = |bytes: usize| Arc::<[u8]>::from(vec![b' '; bytes]);
        assert!(parsers.for_small(&payload(SIZES[1] + 1)).await.is_none());
        let _medium = parsers.for_small(&payload(SIZES[1])).await.unwrap().turn().await;
        let mut large = Box::pin(parsers.for_large().turn().await.run(move || released.recv().is_ok()));
        assert_eq!(large.as_mut().now_or_never(), None);

        assert_eq!(parsers.for_small(&payload(SIZES[0])).await.unwrap().turn().await.run(|| 1).await, Some(1));
        release.send(()).unwrap();
        assert_eq!(large.await, Some(true));
    }

    #[tokio::test]
    async fn a_panic_ends_only_its_own_job() {
        let parser = Parser::start().unwrap();
        assert_eq!(parser.turn().await.run(|| -> u8 { panic!("a bug in the parser") }).await, None);
        assert_eq!(parser.turn().await.run(|| 1).await, Some(1));
    }
}
