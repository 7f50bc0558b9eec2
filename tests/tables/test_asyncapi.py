import json
import re
from functools import reduce

from gangline_schemas.asyncapi import document


def test_the_document_has_the_public_topics_and_no_dangling_reference():
    api = document()
    addresses = [channel["address"] for channel in api["channels"].values()]
    assert addresses == ["gangline.audit", "gangline.quotas", "gangline.usage", "gangline.trends"]
    for reference in set(re.findall(r'"\$ref": "#/([^"]+)"', json.dumps(api))):
        assert reduce(dict.get, reference.split("/"), api)
