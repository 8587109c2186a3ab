from tests.support.helpers import output_of, script


def test_a_message_that_dies_in_a_cycle_does_not_crash_the_collector(tmp_path):
    """As when a job is cancelled while its blocks are on their way to a worker."""
    source = """
        import gc
        from array import array
        from amr.engine.task.blocks import Block
        from amr.workers import protocol

        cycle = [Block(memoryview(bytearray(1 << 17)), array("q", [0, 1 << 17]))]
        cycle += [protocol.encode(cycle[0]), cycle]
        print(len(cycle[1][-1]))
        del cycle
        gc.collect()
        """
    assert output_of(script(tmp_path, source)) == f"{1 << 17}\n"
