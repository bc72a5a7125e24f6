//! A metadata service on loopback, whose answers a test decides.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

/// A status and a body, or `None` for silence.
pub type Answer = Option<(u16, String)>;

pub struct Mock<S> {
    pub address: String,
    state: Arc<Mutex<S>>,
    /// The head of each request, with its header names in lower case.
    requests: Arc<Mutex<Vec<String>>>,
}

impl<S: Default + Send + 'static> Mock<S> {
    pub fn start(answer: fn(&mut S, &str) -> Answer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self {
            address: listener.local_addr().unwrap().to_string(),
            state: Arc::default(),
            requests: Arc::default(),
        };
        let (state, requests) = (mock.state.clone(), mock.requests.clone());
        thread::spawn(move || {
            let mut unanswered = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let head = read_head(&stream);
                let answer = answer(&mut state.lock().unwrap(), &head);
                requests.lock().unwrap().push(head);
                match answer {
                    Some((status, body)) => {
                        let length = body.len();
                        let _ = write!(
                            stream,
                            "HTTP/1.1 {status} X\r\nContent-Length: {length}\r\n\r\n{body}"
                        );
                    }
                    None => unanswered.push(stream),
                }
            }
        });
        mock
    }

    pub fn count(&self, text: &str) -> usize {
        let requests = self.requests.lock().unwrap();
        requests.iter().filter(|it| it.contains(text)).count()
    }

    pub fn change(&self, change: impl FnOnce(&mut S)) {
        change(&mut self.state.lock().unwrap());
    }
}

fn read_head(stream: &TcpStream) -> String {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let lower = |line: String| match line.split_once(": ") {
        Some((name, value)) => format!("{}: {value}\n", name.to_lowercase()),
        None => line + "\n",
    };
    lines.take_while(|it| !it.is_empty()).map(lower).collect()
}
