// The Slack and GitHub servers have no setting for their API's URL, so `fetch` is redirected to the mock.
const originalFetch = globalThis.fetch;
globalThis.fetch = (url, options) => originalFetch(process.env.MOCK_URL + new URL(url).pathname, options);
