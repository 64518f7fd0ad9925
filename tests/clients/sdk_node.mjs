// Sends one event of each type with a vendor's Node SDK: sdk_node.mjs rudder|segment URL WRITE_KEY.
import { createRequire } from "node:module";

const require = createRequire(`${process.env.TRANSLOAD_TEST_CLIENTS}/`);
const [vendor, url, writeKey] = process.argv.slice(2);

function fail(error) {
  console.error("the SDK reported", error);
  process.exitCode = 1;
}

const client = {
  rudder() {
    const Analytics = require("@rudderstack/rudder-sdk-node");
    return new Analytics(writeKey, { dataPlaneUrl: url, errorHandler: fail });
  },
  segment() {
    const { Analytics } = require("@segment/analytics-node");
    return new Analytics({ writeKey, host: url }).on("error", fail);
  },
}[vendor]();

const userId = "u1";
client.identify({ userId, traits: { email: "zoe@example.com", firstName: "Zoë" } });
client.track({ userId, event: "Order Completed", properties: { total: 19.5, cart: { itemCount: 2 }, gift: true } });
client.page({ userId, name: "Pricing", properties: { plan: "pro" } });
client.screen({ anonymousId: "a1", name: "Home", properties: { tab: "feed" } });
client.group({ userId, groupId: "g1", traits: { employees: 12 } });
client.alias({ previousId: userId, userId: "u2" });
await client.flush();
