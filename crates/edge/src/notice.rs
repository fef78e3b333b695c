use std::fmt::Display;

use handoff_journal::Board;

/// One place on the board, which is emptied when the work that it speaks of is dropped.
pub struct Notice {
    board: Board,
    about: String,
}

impl Notice {
    pub fn new(board: &Board, about: String) -> Self {
        Self {
            board: board.clone(),
            about,
        }
    }

    pub fn raise(&self, cause: impl Display) {
        self.board.raise(&self.about, cause);
    }

    pub fn clear(&self) {
        self.board.clear(&self.about);
    }
}

impl Drop for Notice {
    fn drop(&mut self) {
        self.board.withdraw(&self.about);
    }
}
