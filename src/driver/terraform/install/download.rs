//! Downloads that are bounded in size and time, and start again when a transfer breaks.
//!
//! A mirror's URL may carry a password, so errors and logs name it only through [`shown`].

use std::io::{self, Write};
use std::time::Duration;

use indicatif::ProgressBar;
use reqwest::{Client, StatusCode, Url};
use tokio::time::timeout;

use crate::net::NetError;

const ATTEMPTS: u32 = 3;
const PAUSE: Duration = Duration::from_millis(250);
/// For one attempt, so that a server which trickles bytes cannot hold up the start for ever.
const TIME_LIMIT: Duration = Duration::from_secs(20 * 60);

#[derive(Debug, thiserror::Error)]
#[error("cannot download {url}: {fault}")]
pub struct DownloadError {
    url: Url,
    fault: TransferError,
}

#[derive(Debug, thiserror::Error)]
enum TransferError {
    #[error("{0}")]
    Unreachable(NetError),
    #[error("the server answered {0}")]
    Status(StatusCode),
    #[error("the transfer broke off: {0}")]
    Broken(NetError),
    #[error("the transfer stalled")]
    Stalled,
    #[error("the transfer took more than {} minutes", TIME_LIMIT.as_secs() / 60)]
    TooSlow,
    #[error("it is larger than the limit of {0} bytes")]
    TooLarge(u64),
    #[error("cannot save it: {0}")]
    Save(#[from] io::Error),
}

impl DownloadError {
    /// Object stores answer 403 for a file that is not there.
    pub fn is_missing(&self) -> bool {
        matches!(self.fault, TransferError::Status(StatusCode::NOT_FOUND | StatusCode::FORBIDDEN))
    }

    fn may_pass(&self) -> bool {
        match self.fault {
            TransferError::Broken(_) | TransferError::Stalled => true,
            TransferError::Status(status) => status.is_server_error(),
            TransferError::Unreachable(_)
            | TransferError::TooSlow
            | TransferError::TooLarge(_)
            | TransferError::Save(_) => false,
        }
    }
}

impl From<reqwest::Error> for TransferError {
    fn from(error: reqwest::Error) -> Self {
        if error.is_connect() {
            Self::Unreachable(error.into())
        } else {
            Self::Broken(error.into())
        }
    }
}

pub struct Downloader {
    pub client: Client,
    /// How long the server may send nothing.
    pub stall_timeout: Duration,
}

impl Downloader {
    pub async fn bytes(&self, url: &Url, limit: u64) -> Result<Vec<u8>, DownloadError> {
        self.save(url, limit, &ProgressBar::hidden(), || Ok(Vec::new())).await
    }

    /// Each attempt writes to a new sink from `open`. Returns the one that got the whole file.
    pub async fn save<W: Write>(
        &self,
        url: &Url,
        limit: u64,
        bar: &ProgressBar,
        open: impl Fn() -> io::Result<W>,
    ) -> Result<W, DownloadError> {
        let mut attempt = 1;
        loop {
            let transfer = async { self.transfer(url, limit, bar, open()?).await };
            let error =
                match timeout(TIME_LIMIT, transfer).await.unwrap_or(Err(TransferError::TooSlow)) {
                    Ok(sink) => return Ok(sink),
                    Err(fault) => DownloadError { url: shown(url), fault },
                };
            if attempt == ATTEMPTS || !error.may_pass() {
                return Err(error);
            }
            tracing::warn!("{error}; trying again");
            tokio::time::sleep(PAUSE * attempt).await;
            attempt += 1;
        }
    }

    async fn transfer<W: Write>(
        &self,
        url: &Url,
        limit: u64,
        bar: &ProgressBar,
        mut sink: W,
    ) -> Result<W, TransferError> {
        let request = self.client.get(url.clone()).send();
        let mut response =
            timeout(self.stall_timeout, request).await.map_err(|_| TransferError::Stalled)??;
        if response.status() != StatusCode::OK {
            return Err(TransferError::Status(response.status()));
        }
        match response.content_length() {
            Some(length) if length > limit => return Err(TransferError::TooLarge(limit)),
            Some(length) => bar.set_length(length),
            None => bar.unset_length(),
        }
        let mut received = 0;
        while let Some(chunk) = timeout(self.stall_timeout, response.chunk())
            .await
            .map_err(|_| TransferError::Stalled)??
        {
            received += chunk.len() as u64;
            if received > limit {
                return Err(TransferError::TooLarge(limit));
            }
            sink.write_all(&chunk)?;
            bar.set_position(received);
        }
        Ok(sink)
    }
}

/// The URL without the parts that may be credentials.
pub fn shown(url: &Url) -> Url {
    let mut url = url.clone();
    // These fail only for a URL that cannot have credentials.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url.set_query(None);
    url
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    /// Downloads from a server that sends `answer` and then nothing, with the connection open.
    async fn download(answer: &'static str, stall_timeout: Duration) -> DownloadError {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/file", listener.local_addr().unwrap()).parse().unwrap();
        tokio::spawn(async move {
            let mut held = Vec::new();
            while let Ok((mut stream, _)) = listener.accept().await {
                let _ = stream.read(&mut [0; 1024]).await;
                let _ = stream.write_all(answer.as_bytes()).await;
                held.push(stream);
            }
        });
        let client = crate::net::default_client().unwrap();
        Downloader { client, stall_timeout }.bytes(&url, 10).await.unwrap_err()
    }

    #[tokio::test]
    async fn a_server_that_falls_silent_is_given_up_on() {
        for answer in ["", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"] {
            let error = download(answer, Duration::from_millis(50)).await;
            assert!(matches!(error.fault, TransferError::Stalled), "{error}");
        }
    }

    #[tokio::test]
    async fn a_file_past_the_limit_is_refused_whether_or_not_its_size_is_announced() {
        for answer in
            ["HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n", "HTTP/1.1 200 OK\r\n\r\neleven bytes"]
        {
            let error = download(answer, Duration::from_secs(60)).await;
            assert!(matches!(error.fault, TransferError::TooLarge(10)), "{error}");
        }
    }
}
