// Sends one event of each type with RudderStack's browser SDK, from a page of another origin, and prints
// the status and path of each answer: sdk_browser.mjs single|beacon URL WRITE_KEY.
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";

const require = createRequire(`${process.env.TRANSLOAD_TEST_CLIENTS}/`);
const { chromium } = require("playwright-core");
const [transport, url, writeKey] = process.argv.slice(2);

const EVENTS = 5;
const PATIENCE_MS = 90_000;
const { options, posts } = {
  single: { options: {}, posts: EVENTS },
  // The default is to wait for ten events or ten minutes.
  beacon: { options: { useBeacon: true, beaconQueueOptions: { maxItems: EVENTS } }, posts: 1 },
}[transport];

// The `import` export of @rudderstack/analytics-js/bundled, which needs no plugins from the vendor's CDN.
const sdk = readFileSync(
  require.resolve("@rudderstack/analytics-js/bundled").replace(/cjs.index\.cjs$/, "esm/index.mjs"),
);
const html = `<!doctype html><meta charset="utf-8"><title>Shop</title><link rel="icon" href="data:,">
<script type="module">
  import { RudderAnalytics } from "/sdk.mjs";
  const analytics = new RudderAnalytics();
  analytics.load(...${JSON.stringify([writeKey, url, { configUrl: url, ...options }])});
  analytics.identify("u1", { email: "zoe@example.com", firstName: "Zoë" });
  analytics.track("Order Completed", { total: 19.5, cart: { itemCount: 2 }, gift: true });
  analytics.page("Pricing", { plan: "pro" });
  analytics.group("g1", { employees: 12 });
  analytics.alias("u2", "u1");
</script>`;

// The policy keeps the page from any third host. Playwright's routing could too, but it answers preflights itself.
const site = createServer((request, response) => {
  const [type, body] = request.url === "/sdk.mjs" ? ["text/javascript", sdk] : ["text/html", html];
  const policy = `default-src 'self' 'unsafe-inline' data: ${url}`;
  response.writeHead(200, { "Content-Type": type, "Content-Security-Policy": policy }).end(body);
}).listen(0, "127.0.0.1");
await once(site, "listening");

const browser = await chromium.launch({
  executablePath: process.env.TRANSLOAD_TEST_CHROMIUM,
  args: [
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-first-run",
    "--no-proxy-server",
  ],
});
try {
  const page = await browser.newPage();
  await new Promise((resolve, reject) => {
    let answered = 0;
    setTimeout(() => reject(new Error(`${answered} of ${posts} posts were answered`)), PATIENCE_MS).unref();
    page.on("pageerror", reject);
    // The console is where a refusal by CORS or by the policy shows, and where the SDK complains.
    page.on("console", (message) => message.type() === "error" && reject(new Error(message.text())));
    page.on("response", (response) => {
      const { origin, pathname } = new URL(response.url());
      if (origin !== url) return;
      console.log(response.status(), pathname);
      if (response.request().method() === "POST" && ++answered === posts) resolve();
    });
    page.goto(`http://127.0.0.1:${site.address().port}/pricing?utm_source=newsletter`).catch(reject);
  });
} finally {
  await browser.close();
  site.close();
}
