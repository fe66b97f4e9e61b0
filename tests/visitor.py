"""A visitor without a browser: it speaks Streamlit's own protocol to a server that a test has started."""

import asyncio
from contextlib import asynccontextmanager

from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.asyncio.client import connect

RUN_WITHIN_SECONDS = 120


class Visitor:
    def __init__(self, socket):
        self.socket, self.page, self.query, self.elements = socket, "", "", []

    async def open(self, link):
        self.page, _, self.query = link.lstrip("/").partition("?")
        await self._run(BackMsg())

    async def type(self, field, text):
        message = BackMsg()
        widget = next(box.id for box in self.of_kind("text_input") if box.id.endswith(f".{field}"))
        message.rerun_script.widget_states.widgets.add(id=widget, string_value=text)
        await self._run(message)

    async def _run(self, message):
        message.rerun_script.page_name, message.rerun_script.query_string = self.page, self.query
        self.elements = []
        await self.socket.send(message.SerializeToString())
        async with asyncio.timeout(RUN_WITHIN_SECONDS):
            while not (reply := ForwardMsg.FromString(await self.socket.recv())).HasField("script_finished"):
                if reply.HasField("page_info_changed"):
                    self.query = reply.page_info_changed.query_string
                elif reply.delta.HasField("new_element"):
                    self.elements.append(reply.delta.new_element)

    def of_kind(self, kind):
        return [getattr(element, kind) for element in self.elements if element.HasField(kind)]

    @property
    def cards(self):
        return {metric.label: metric.body.replace("\\", "") for metric in self.of_kind("metric")}


@asynccontextmanager
async def visiting(url):
    address = f"{url.replace('http', 'ws', 1)}/_stcore/stream"
    options = {"proxy": None, "max_size": None, "ping_interval": None, "open_timeout": RUN_WITHIN_SECONDS}
    async with connect(address, subprotocols=["streamlit"], **options) as socket:
        yield Visitor(socket)
