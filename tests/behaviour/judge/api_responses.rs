//! Results in the shapes that real APIs and tools give, classified by failure indicators alone.
//!
//! The field names are real, the values are synthetic, and the labels are model-labelled.

use std::{env, fs};

use idempotency_check::{Json, judge};

/// The action failed, partially failed, or is still in progress.
#[rustfmt::skip]
const FAILURES: &[(&str, &str)] = &[
    ("a card's decline", r#"{"id":"t1","decline_code":"insufficient_funds"}"#),
    ("a function's \"unable to\" message", "Unable to send the message"),
    ("a function's \"could not\" message", "Could not connect"),
    ("a job", r#"{"job":{"id":1,"state":"FAILED_TO_START"}}"#),
    ("a proxy", "429 Too Many Requests"),
    ("Adyen", r#"{"pspReference":"88","resultCode":"Refused","refusalReason":"Expired Card"}"#),
    ("Adyen, stored value", r#"{"pspReference":"88","resultCode":"NotEnoughBalance","refusalReason":"low"}"#),
    ("an order's rejection", r#"{"id":"o1","rejectReason":"margin"}"#),
    ("Apache, a page", "<!DOCTYPE HTML>\n<html><head>\n<title>503 Service Unavailable</title>\n</head></html>"),
    ("API Gateway", r#"{"message":"Endpoint request timed out"}"#),
    ("ASP.NET", r#"{"Message":"An error has occurred.","ExceptionMessage":"null","ExceptionType":"System.Exception"}"#),
    ("Authorize.net, as XML", "<response><messages><resultCode>Error</resultCode></messages></response>"),
    ("BigQuery", r#"{"insertErrors":[{"index":0}]}"#),
    ("Binance", r#"{"code":-2010,"msg":"Account has insufficient balance."}"#),
    ("botocore, as text", "An error occurred (Throttling) when calling the Publish operation"),
    ("Cloudflare", r#"{"result":null,"success":false,"errors":[{"code":81057}],"messages":[]}"#),
    ("CloudWatch Logs", r#"{"nextSequenceToken":"49","rejectedLogEventsInfo":{"tooOldLogEventEndIndex":3}}"#),
    ("curl --include", "HTTP/2 502 \r\ncontent-type: text/html\r\n\r\n<html></html>"),
    ("curl --write-out", "\nHTTP 502\n"),
    ("Discord", r#"{"message":"Missing Permissions","code":50013}"#),
    ("DynamoDB", r#"{"UnprocessedItems":{"Music":[{"PutRequest":{}}]}}"#),
    ("EC2", r#"{"Unsuccessful":[{"ResourceId":"vpce-1","Error":{"Code":"InvalidVpcEndpoint.NotFound"}}]}"#),
    ("ECR", r#"{"imageIds":[],"failures":[{"imageId":{"imageTag":"a"},"failureCode":"ImageNotFound"}]}"#),
    ("Elasticsearch, a bulk", r#"{"took":4,"errors":true,"items":[{"update":{"_id":"5","status":404}}]}"#),
    ("Elasticsearch, a delete", r#"{"took":3,"errors":false,"items":[{"delete":{"_id":"2","result":"not_found","status":404}}]}"#),
    ("Elasticsearch, a timeout", r#"{"took":9,"timed_out":true,"deleted":3,"failures":[]}"#),
    ("Everyware", r#"{"OrderNumber":"A1","IsSuccess":false,"Message":"The card is invalid."}"#),
    ("Express, a page", "<!DOCTYPE html>\n<html lang=\"en\"><head><title>Error</title></head></html>"),
    ("FastAPI", r#"{"detail":[{"loc":["body","cents"],"msg":"Field required","type":"missing"}]}"#),
    ("FastMCP", r#"{"result":"Error: no such user"}"#),
    ("Firebase, a batch", r#"{"successCount":1,"failureCount":1,"responses":[{"success":true,"messageId":"m1"},{"success":false}]}"#),
    ("Firebase, the old API", r#"{"multicast_id":21,"success":0,"failure":1,"canonical_ids":0}"#),
    ("Firehose", r#"{"FailedPutCount":2,"Encrypted":false,"RequestResponses":[{"RecordId":"9D"}]}"#),
    ("Flask-JWT", r#"{"msg":"Token has expired"}"#),
    ("git", "To example.com:a.git\n ! [rejected] main -> main (fetch first)\nerror: failed to push some refs\n"),
    ("GitHub", r#"{"message":"Bad credentials","documentation_url":"https://docs.example.com/rest"}"#),
    ("GitLab", r#"{"message":{"name":["has already been taken"]}}"#),
    ("Go", "404 page not found\n"),
    ("GuardDuty", r#"{"UnprocessedAccounts":[{"AccountId":"12","Result":"not a member"}]}"#),
    ("Helm", "NAME: web\nSTATUS: failed\nREVISION: 2\n"),
    ("Jack Henry", r#"{"ReferenceNumber":"R1","ResponseCode":"AVS_Declined"}"#),
    ("Java, an exception", "java.net.SocketTimeoutException: Read timed out"),
    ("Jira", r#"{"errorMessages":["The issue does not exist."],"errors":{}}"#),
    ("JSON through echo", "{\"id\":1,\"error\":\"declined\nby the bank\"}"),
    ("JSON through echo, later", "{\"memo\":\"a\nb\",\"status\":\"failed\"}"),
    ("JSON, truncated in the error", r#"{"id":1,"error":"card decl"#),
    ("JSON-RPC", r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32000,"message":"nonce too low"}}"#),
    ("Kinesis", r#"{"FailedRecordCount":1,"Records":[{"ErrorCode":"InternalFailure"}]}"#),
    ("Kubernetes", r#"{"kind":"Status","status":"Failure","reason":"AlreadyExists","code":409}"#),
    ("Lambda", r#"{"StatusCode":200,"FunctionError":"Unhandled","ExecutedVersion":"$LATEST"}"#),
    ("Lambda, a payload", r#"{"errorMessage":"division by zero","errorType":"ZeroDivisionError"}"#),
    ("Lambda, a proxy's body", r#"{"statusCode":200,"body":"{\"ok\":false}"}"#),
    ("Mandrill, a call", r#"{"status":"error","code":12,"name":"Unknown_Subaccount","message":"none"}"#),
    ("Mandrill, a recipient", r#"[{"email":"a@example.com","status":"rejected","reject_reason":"unsigned","_id":"ab"}]"#),
    ("Mandrill, an invalid address", r#"[{"email":"a@","status":"invalid","_id":"ab"}]"#),
    ("MongoDB", r#"{"ok":0,"errmsg":"not primary","code":10107}"#),
    ("nginx, a page", "<html>\r\n<head><title>504 Gateway Time-out</title></head></html>"),
    ("Node, an exception", "TypeError: Cannot read properties of undefined"),
    ("Node, with a date", "{ at: 2025-06-02T09:00:00.000Z, ok: false }"),
    ("Nodemailer", r#"{"accepted":["a@example.com"],"rejected":["b@example.com"],"messageId":"<1@a>"}"#),
    ("Paynova", r#"{"status":{"isSuccess":false,"errorNumber":12,"statusKey":"VALIDATION_ERROR"}}"#),
    ("PayPal, a batch", r#"{"batch_header":{"payout_batch_id":"P7","batch_status":"DENIED"}}"#),
    ("PayPal, a request", r#"{"name":"UNPROCESSABLE_ENTITY","message":"no","debug_id":"d1","details":[{"issue":"INSTRUMENT_DECLINED"}],"links":[]}"#),
    ("PayPal, an item", r#"{"batch_header":{"batch_status":"SUCCESS"},"items":[{"transaction_status":"UNCLAIMED","errors":{"name":"RECEIVER_UNREGISTERED"}}]}"#),
    ("PHP", "\nFatal error: Uncaught Exception in /a.php:3"),
    ("PHP, a flag", r#"{"success":0}"#),
    ("PostgREST", r#"{"code":"23502","details":"a null","hint":null,"message":"violates a constraint"}"#),
    ("Postmark", r#"{"ErrorCode":406,"Message":"The recipient is inactive."}"#),
    ("problem details", r#"{"type":"about:blank","title":"Conflict","detail":"taken"}"#),
    ("Python, a traceback", "sending\nTraceback (most recent call last):\n  File \"a.py\"\nKeyError: 1"),
    ("Python, with a Decimal", "{'amount': Decimal('1.50'), 'status': 'failed'}"),
    ("redis-cli", "(error) WRONGTYPE Operation against a key\n"),
    ("S3, as XML", "<Error><Code>AccessDenied</Code></Error>"),
    ("S3, with a prolog", "<?xml version=\"1.0\"?>\n<Error><Code>SlowDown</Code></Error>"),
    ("Salesforce", r#"[{"message":"no such field","errorCode":"INVALID_FIELD"}]"#),
    ("Salesforce, a tree", r#"{"hasErrors":true,"results":[{"referenceId":"ref1"}]}"#),
    ("Salesforce, as XML", "<result><id/><success>false</success></result>"),
    ("SES, as XML", r#"<ErrorResponse xmlns="a"><Error><Type>Sender</Type></Error></ErrorResponse>"#),
    ("Slack", r#"{"ok":false,"error":"not_in_channel"}"#),
    ("SOAP", "<s:Envelope><s:Body><s:Fault><faultcode>s:Client</faultcode></s:Fault></s:Body></s:Envelope>"),
    ("SQS", r#"{"Successful":[{"Id":"1"}],"Failed":[{"Id":"2","SenderFault":true}]}"#),
    ("Square", r#"{"payment":{"id":"p","status":"FAILED"}}"#),
    ("Starlette", "Internal Server Error"),
    ("Stripe, a payment", r#"{"id":"pi_3","status":"requires_payment_method","last_payment_error":{"code":"card_declined"}}"#),
    ("Stripe, a payout", r#"{"id":"po_1","status":"in_transit","failure_code":null}"#),
    ("Telegram", r#"{"ok":false,"error_code":403,"description":"Forbidden"}"#),
    ("Traefik", "Bad Gateway"),
    ("Twilio", r#"{"sid":"SM1","status":"undelivered","error_code":30003}"#),
    ("Vonage", r#"{"message-count":"1","messages":[{"status":"2","error-text":"Missing to param"}]}"#),
    ("Wise", r#"{"id":1,"status":"bounced_back"}"#),
    ("YAML", "id: 7\nsuccess: false\n"),
];

/// The action succeeded.
#[rustfmt::skip]
const SUCCESSES: &[(&str, &str)] = &[
    ("a default", r#"{"id":1,"default_message":"hi","exceptions":["2025-12-25"]}"#),
    ("Cloudflare", r#"{"result":{"id":"37"},"success":true,"errors":[],"messages":[]}"#),
    ("CloudFormation", r#"{"StackId":"arn:aws:cloudformation:stack/a"}"#),
    ("EC2", r#"{"TerminatingInstances":[{"InstanceId":"i-1","CurrentState":{"Code":32,"Name":"shutting-down"}}]}"#),
    ("Elasticsearch", r#"{"errors":false,"items":[{"index":{"_id":"1","result":"created","_shards":{"successful":1,"failed":0},"status":201}}]}"#),
    ("Firebase", r#"{"successCount":1,"failureCount":0,"responses":[{"success":true,"messageId":"m1"}]}"#),
    ("GitHub, a merge", r#"{"sha":"6d","merged":true,"message":"Pull Request successfully merged"}"#),
    ("GitLab, a job", r#"{"id":4,"status":"created","allow_failure":true}"#),
    ("Kinesis", r#"{"FailedRecordCount":0,"Records":[{"SequenceNumber":"49","ShardId":"s4"}]}"#),
    ("Kubernetes", r#"{"kind":"Status","status":"Success","details":{"name":"a"}}"#),
    ("Lambda", r#"{"ExecutedVersion":"$LATEST","StatusCode":200}"#),
    ("Mailgun", r#"{"id":"<1@example.com>","message":"Queued. Thank you."}"#),
    ("Nodemailer", r#"{"accepted":["a@example.com"],"rejected":[],"messageId":"<1@a>"}"#),
    ("Paynova", r#"{"status":{"isSuccess":true,"errorNumber":0,"statusKey":"SUCCESS","errors":null}}"#),
    ("PayPal", r#"{"batch_header":{"payout_batch_id":"P7","batch_status":"SUCCESS"}}"#),
    ("Postmark", r#"{"ErrorCode":0,"Message":"OK","MessageID":"b7","To":"a@example.com"}"#),
    ("S3", r#"{"Deleted":[{"Key":"a.txt","DeleteMarker":true}]}"#),
    ("Salesforce", r#"{"id":"001D","errors":[],"success":true}"#),
    ("Sentry", r#"{"id":"9","title":"TypeError: x is null","level":"error"}"#),
    ("SQS", r#"{"MD5OfMessageBody":"51","MessageId":"da"}"#),
    ("Stripe, an account", r#"{"id":"acct_1","settings":{"card_payments":{"decline_on":{"avs_failure":true,"cvc_failure":true}}}}"#),
    ("Systems Manager", r#"{"Command":{"CommandId":"92","Status":"Pending","MaxErrors":"5","ErrorCount":0}}"#),
    ("Telegram", r#"{"ok":true,"result":{"message_id":7,"text":"Error: the build failed"}}"#),
    ("Vonage", r#"{"message-count":"1","messages":[{"message-id":"0C","status":"0"}]}"#),
    ("a count", "500 rows inserted"),
    ("a link", "https://example.com/errors/404\n"),
    ("a page", r#"<html><head><title>Order 502 placed</title></head><body><p class="error"></p></body></html>"#),
    ("Adyen", r#"{"pspReference":"88","resultCode":"Authorised"}"#),
    ("Bitget", r#"{"code":"00000","message":"success"}"#),
    ("CloudWatch Logs", r#"{"nextSequenceToken":"49"}"#),
    ("curl --write-out", "{\"id\":1}\nHTTP 201\n"),
    ("DynamoDB", r#"{"UnprocessedItems":{}}"#),
    ("EC2", r#"{"Unsuccessful":[]}"#),
    ("Etherscan", r#"{"status":"1","message":"OK","result":"0x1"}"#),
    ("git commit", "[main 1a2b] Fix TypeError: in pay\n 1 file changed\n"),
    ("git", "To example.com:a.git\n \trefs/heads/main:refs/heads/main\t1a..2b\nDone\n"),
    ("Helm", "NAME: web\nSTATUS: deployed\n"),
    ("kubectl", "deployment.apps/error-pages configured\n"),
    ("Lark", r#"{"code":0,"msg":"success"}"#),
    ("Mandrill", r#"[{"email":"a@example.com","status":"sent","reject_reason":null,"_id":"ab"}]"#),
    ("MongoDB", r#"{"n":1,"ok":1}"#),
    ("Python, with a Decimal", "{'amount': Decimal('1.50'), 'status': 'paid', 'error': None}"),
    ("S3, as XML", "<?xml version=\"1.0\"?>\n<DeleteResult><Deleted><Key>error.txt</Key></Deleted></DeleteResult>"),
    ("Terraform", "Apply complete! Resources: 1 added, 0 changed, 0 destroyed.\n"),
    ("WeChat", r#"{"errcode":0,"errmsg":"ok"}"#),
    ("XML with no errors", "<result><errors/><errorCode>0</errorCode><failures>\n</failures><success>true</success></result>"),
];

/// The action succeeded, but a failure has the same shape, so the user must supply a criterion.
#[rustfmt::skip]
const AMBIGUOUS_SUCCESSES: &[(&str, &str)] = &[
    ("GitLab, a deletion", r#"{"message":"202 Accepted"}"#),
    ("Stripe, a cancellation", r#"{"id":"sub_1","status":"canceled"}"#),
];

/// The action failed, but detecting the failure requires knowledge of the API.
#[rustfmt::skip]
const FAILURES_WITHOUT_INDICATOR: &[(&str, &str)] = &[
    ("Django REST framework", r#"{"email":["This field is required."]}"#),
    ("Etherscan", r#"{"status":"0","message":"NOTOK","result":"Invalid API Key"}"#),
    ("NMI", "response=2&responsetext=DECLINE&response_code=200"),
    ("psql", "UPDATE 0\n"),
];

#[track_caller]
fn assert_classified(cases: &[(&str, &str)], is_success: bool) {
    let is_misclassified =
        |(_, result): &&(&str, &str)| judge::text(result).is_success() != is_success;
    let misclassified_cases = Vec::from_iter(cases.iter().filter(is_misclassified));
    assert!(misclassified_cases.is_empty(), "{misclassified_cases:#?}");
}

#[test]
fn a_failure_is_classified_as_unknown() {
    assert_classified(FAILURES, false);
}

#[test]
fn a_success_has_no_failure_indicator() {
    assert_classified(SUCCESSES, true);
}

#[test]
fn some_results_are_misclassified_without_a_criterion() {
    assert_classified(AMBIGUOUS_SUCCESSES, false);
    assert_classified(FAILURES_WITHOUT_INDICATOR, true);
}

/// Each line of the file has a `result`, and a `function` field with the expected status under the
/// default criterion.
#[test]
#[ignore = "requires the path of a results file in RESULTS"]
fn a_table_of_results_is_classified_as_labelled() {
    let table = fs::read_to_string(env::var("RESULTS").unwrap()).unwrap();
    assert!(!table.is_empty());
    for line in table.lines() {
        let row = Json::parse("a line", line.as_bytes()).unwrap();
        let result = row.field("result").unwrap();
        let expected = row.field("function").unwrap().plain() == "succeeded";
        assert_eq!(judge::result(&result).is_success(), expected, "{line}");
        let outcome = judge::classify_function_result(None, [result.as_str()]);
        assert_eq!(outcome.is_success(), expected, "{line}");
    }
}
