"""Sends one event of each type with a vendor's Python SDK: sdk_python.py rudder|segment URL WRITE_KEY."""

import importlib
import sys

vendor, url, write_key = sys.argv[1:]
module = {"rudder": "rudderstack.analytics", "segment": "segment.analytics"}[vendor]
errors = []
client = importlib.import_module(module).Client(write_key, host=url, on_error=lambda error, _: errors.append(error))

client.identify("u1", traits={"email": "zoe@example.com", "firstName": "Zoë"})
client.track("u1", "Order Completed", {"total": 19.5, "cart": {"itemCount": 2}, "gift": True})
client.page("u1", name="Pricing", properties={"plan": "pro"})
client.screen(anonymous_id="a1", name="Home", properties={"tab": "feed"})
client.group("u1", "g1", {"employees": 12})
client.alias("u1", "u2")
client.flush()

if errors:
    sys.exit(f"the SDK reported {errors}")
