import pytest

from dunnage.errors import DefinitionError
from tests.support.contract_cases import CASES, check_case

pytestmark = pytest.mark.any_engine


@pytest.mark.parametrize("name", CASES)
def test_contract_case_gives_expected_result(name, setup, make_task, tmp_path):
    if (setup, name) == ("host", "other_user"):
        with pytest.raises(DefinitionError, match="host backend cannot apply the option user"):
            check_case(CASES[name], make_task, tmp_path)
    else:
        check_case(CASES[name], make_task, tmp_path)
