//! An S3 bucket in memory that serves only requests with one access key.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

pub const ACCESS_KEY: &str = "the-right-key";

type Objects = Mutex<BTreeMap<String, Vec<u8>>>;

/// Serves the bucket `b` until the tests end, and gives its endpoint.
pub fn start() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let objects = Arc::<Objects>::default();
    std::thread::spawn(move || {
        for connection in listener.incoming() {
            let objects = Arc::clone(&objects);
            std::thread::spawn(move || serve(connection.unwrap(), &objects));
        }
    });
    endpoint
}

fn serve(mut connection: TcpStream, objects: &Objects) {
    let mut reader = BufReader::new(&connection);
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let Some((request, headers)) = head.split_first() else { return };
    let headers: HashMap<_, _> = headers
        .iter()
        .filter_map(|line| line.split_once(": "))
        .map(|(name, value)| (name.to_lowercase(), value))
        .collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body).unwrap();

    let [method, target, _] = request.split(' ').collect::<Vec<_>>()[..] else { panic!("{request}") };
    let is_allowed = headers.get("authorization").is_some_and(|text| text.contains(&format!("={ACCESS_KEY}/")));
    let (status, extra, content) = match is_allowed {
        true => answer(method, target, &headers, body, &mut objects.lock().unwrap()),
        false => (403, String::new(), b"<Error><Code>AccessDenied</Code></Error>".to_vec()),
    };
    let fixed = "Connection: close\r\nETag: \"1\"\r\nLast-Modified: Thu, 01 Jan 2026 00:00:00 GMT";
    let head = format!("HTTP/1.1 {status} -\r\n{fixed}\r\n{extra}Content-Length: {}\r\n\r\n", content.len());
    // The client may have gone.
    let _ = connection.write_all(&[head.as_bytes(), if method == "HEAD" { &[] } else { &content }].concat());
}

/// The status, any further headers, and the content.
fn answer(
    method: &str,
    target: &str,
    headers: &HashMap<String, &str>,
    body: Vec<u8>,
    objects: &mut BTreeMap<String, Vec<u8>>,
) -> (u16, String, Vec<u8>) {
    let url = url::Url::parse(&format!("http://bucket{target}")).unwrap();
    let query: HashMap<_, _> = url.query_pairs().collect();
    let key = url.path().trim_start_matches("/b").trim_start_matches('/');
    let plain = |status, content: &[u8]| (status, String::new(), content.to_vec());
    match (method, objects.get(key)) {
        ("GET", _) if query.contains_key("list-type") => {
            let parameter = |name| query.get(name).map_or("", |value| &**value);
            let is_listed = |key: &str| key.starts_with(parameter("prefix")) && key > parameter("start-after");
            let entry = |(key, content): (&String, &Vec<u8>)| {
                let time = "<LastModified>2026-01-01T00:00:00Z</LastModified>";
                format!("<Contents><Key>{key}</Key><Size>{}</Size>{time}<ETag>\"1\"</ETag></Contents>", content.len())
            };
            let entries: String = objects.iter().filter(|(key, _)| is_listed(key)).map(entry).collect();
            plain(200, format!("<ListBucketResult>{entries}</ListBucketResult>").as_bytes())
        }
        ("PUT", Some(_)) if headers.contains_key("if-none-match") => plain(412, b""),
        ("PUT", _) => {
            objects.insert(key.to_owned(), body);
            plain(200, b"")
        }
        ("GET", Some(content)) if let Some(range) = headers.get("range") => {
            let (first, last) = range.trim_start_matches("bytes=").split_once('-').unwrap();
            let (first, last): (usize, usize) = (first.parse().unwrap(), last.parse().unwrap());
            (206, format!("Content-Range: bytes {first}-{last}/{}\r\n", content.len()), content[first..=last].to_vec())
        }
        ("GET" | "HEAD", Some(content)) => plain(200, content),
        _ => plain(404, b""),
    }
}
