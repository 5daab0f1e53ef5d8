from tests.engines import SCRIPT, Engines

directory = Engines.start().directory
print(f"export DUNNAGE_TEST_ENGINES={directory}  # to stop them: {SCRIPT} down {directory}")
