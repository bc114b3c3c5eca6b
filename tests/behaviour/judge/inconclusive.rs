//! The errors that can occur after the action has taken effect.

use idempotency_check::judge::is_inconclusive;

#[test]
#[rustfmt::skip]
fn a_timeout_a_lost_connection_and_a_5xx_are_inconclusive() {
    for error in [
        "Request timed out", "connect ETIMEDOUT", "ReadTimeoutError", "DeadlineExceeded", "read ECONNRESET",
        "write EPIPE", "socket hang up", "Connection closed", "ServerDisconnectedError", "SSLEOFError",
        "ReadError", "WriteError", "RemoteProtocolError", "ChunkedEncodingError", "IncompleteRead",
        "BrokenPipeError", "ConnectionAbortedError", "TypeError: fetch failed", "InternalServerError",
        "Not found upstream (502).", "HTTP/1.1 503", "HTTP_500", "status=504", "Bad Gateway",
        "HTTP 408", "MySQL server has gone away", "StatusCode.UNAVAILABLE", "14 UNAVAILABLE: read failed",
        "Received RST_STREAM with code 2", "Unexpected end of JSON input",
        r#"{"status_code":502}"#, r#"{"status_code":408}"#, r#"{"error":{"code":"503"}}"#, r#"{"timeout":true}"#,
        r#"{"content":[{"text":"payment_not_found: the search timed out"}]}"#,
    ] {
        assert!(is_inconclusive(error), "{error}");
    }
    for error in [
        "Input validation error", "ConnectionRefusedError", "ConnectError", "HTTPStatusError", "CardError",
        "ThreadError", "pay_500 and #502 were not found", "$500 or 500.00 is too much", "404 Not Found", "thereof",
        "the seat is unavailable",
        r#"{"error":"too_much","amount":500,"timeout":30}"#, r#"{"code":-32042}"#,
    ] {
        assert!(!is_inconclusive(error), "{error}");
    }
}
