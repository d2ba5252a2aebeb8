from threading import Event

from gapkit.cli import console


def test_a_log_gets_a_line_in_a_long_silence(capsys):
    class OneTick(Event):
        def wait(self, _):
            done = self.is_set()
            self.set()
            return done

    bars = console.Bars()
    bars.advance("checking", 3, 9)
    bars.keep_alive(OneTick())
    assert not capsys.readouterr().err
    bars.written -= 8
    bars.keep_alive(OneTick())
    assert capsys.readouterr().err.endswith("] checking: 3 of 9\n")
