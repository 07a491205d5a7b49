import io

import httpx
import pandas as pd
import pytest

from service_support import caspase


@pytest.fixture
def get(client, key):
    with httpx.Client(base_url=f"{client.url}/v1", timeout=120) as http:
        http.headers["Authorization"] = f"Bearer {key}"
        yield lambda path, **query: http.get(path, params=query)


def test_the_brushed_rows_come_from_all_pieces_of_a_dataset(own, get):
    simulated = own.run(caspase(30_000))
    rows = simulated.data()
    reply = get(f"datasets/{simulated.id}/brushed.csv", where="km8 > 6 * km10")
    saved = pd.read_csv(io.BytesIO(reply.content))
    assert saved.cell.tolist() == rows.cell[rows.km8 > 6 * rows.km10].tolist()
    assert list(saved) == list(rows)
    refusal = get(f"datasets/{simulated.id}/brushed.csv", where="km8 < 0")
    assert (refusal.status_code, "No row is left" in refusal.text) == (422, True)


def test_a_results_tables_are_those_of_the_sdk(own, get, cells):
    scored = own.run(
        {
            "kind": "markers",
            "dataset": cells,
            "target": "slow",
            "features": ["minutes", "__proto__"],
        }
    )
    main = get(f"jobs/{scored.id}/tables", limit=1).json()[0]
    assert (main["name"], main["n_rows"], len(main["rows"])) == ("scores", 3, 1)
    assert main["columns"] == list(scored.table(full=True))
    saved = pd.read_csv(io.BytesIO(get(f"jobs/{scored.id}/tables/scores.csv").content))
    assert saved.auc.tolist() == pytest.approx([each.auc for each in scored.scores])
    assert "Did you mean 'scores'?" in get(f"jobs/{scored.id}/tables/score.csv").json()["detail"]
