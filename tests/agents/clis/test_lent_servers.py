import json
import sys
from pathlib import Path

import support
from agents.clis.rig import lent
from support.api import say


def test_a_cli_is_lent_the_tools_on_its_list_and_no_others(world, server, cli):
    command = [sys.executable, str(Path(support.__file__).with_name("mcp_server.py")), str(world.root / "log")]
    cli.loop(top=f"mcp.shop = {{ command = {json.dumps(command)}, execute = ['price', 'long*'] }}")

    def call_them(request):
        (long,) = [name for name in request.tools if "shop__long" in name]
        assert len(long) <= 64 and "shop__order" not in request.text
        return lent("shop__price", item="tea") + lent(long.removeprefix("mcp__loopcron__"))

    server.worker = [call_them, lent("write", path="done", content=""), say("Done.")]
    assert world.run().outcome == "met"
    price, long = server.requests[1].results
    assert "tea costs 3" in price and "long" in long
