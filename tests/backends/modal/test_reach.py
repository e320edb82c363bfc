import shutil
import sys
from pathlib import Path

import support
from support.api import say, steps, use


def test_a_server_and_context_travel_and_work_in_a_container(world, cloud, api):
    shutil.copy(Path(support.__file__).with_name("mcp_server.py"), world.project / "shop.py")
    world.write("list.md", "buy tea")
    world.loop(
        """
        goal = "It is done"
        checks = ["test -f done"]
        verify = false
        context = ["list.md"]
        mcp.shop = { command = ["PYTHON", "shop.py", "log"], env = ["SHOP"] }
    """.replace("PYTHON", sys.executable)
    )
    api.worker = steps(use("shop__variable", name="SHOP") + use("write", path="done", content=""), say("Done."))
    cloud.add(env={"SHOP": "open-sesame-please"})
    printed = cloud.wake().wait()
    assert cloud.snapshot["last"]["outcome"] == "met", printed
    assert "buy tea" in api.requests[0].prompt and api.requests[1].results[0] == "[secret:SHOP]"
