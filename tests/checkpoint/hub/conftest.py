from hub_fixtures import client, hub, published  # noqa: F401
