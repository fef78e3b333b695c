//! An action's page, which shows its preview, then its progress, and then its outcome. Also how a
//! form asks for one.

use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use axum::extract::{FromRequest, Path, Request, State};
use axum::response::Redirect;
use axum::{Extension, Form};

use super::frame::{Pace, Page};
use crate::App;
use crate::access::User;
use crate::actions::{self, Action, Asking, Phase, Prepared, Preview, Reason, Standing};
use crate::error::{Error, Result};
use crate::filter::{Pairs, take};
use crate::words::{Badge, Count, capitalised, sentence};

/// An action that ends this soon is shown as ended, with no progress bar in between.
const BRIEF: Duration = Duration::from_millis(700);

/// A form that has been posted.
pub struct Submitted {
    pub app: Arc<App>,
    user: User,
    pub fields: Pairs,
    /// The path and all the fields.
    text: String,
}

#[derive(Template)]
#[template(path = "action.html")]
struct ActionPage<'a> {
    may_act: bool,
    preview: &'a Preview,
    standing: Standing,
    /// Of the records of the preview's cases.
    names: Vec<Option<String>>,
}

impl FromRequest<Arc<App>> for Submitted {
    type Rejection = Error;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self> {
        let user = request.extensions().get::<User>().cloned();
        let path = request.uri().path().to_owned();
        let form = Form::<Pairs>::from_request(request, app).await;
        let Form(fields) =
            form.map_err(|refusal| Error::new(refusal.status(), refusal.body_text()))?;
        Ok(Self {
            app: app.clone(),
            user: user.ok_or_else(|| Error::internal("nobody is signed in"))?,
            text: format!("{path} {fields:?}"),
            fields,
        })
    }
}

impl Submitted {
    pub fn take(&mut self, name: &str) -> String {
        take(&mut self.fields, name)
    }

    fn get(&self, name: &str) -> &str {
        let found = self.fields.iter().find(|(key, _)| key == name);
        found.map_or("", |(_, value)| value)
    }

    async fn ask(
        &self,
        dry_run: bool,
        prepare: impl Future<Output = Result<Prepared>> + Send,
    ) -> Result<Arc<Action>> {
        // With the text in the key, a form that is changed and sent again is a new action.
        let key = if self.get("key").is_empty() {
            ""
        } else {
            &self.text
        };
        let asking = Asking {
            user: &self.user,
            dry_run,
            reason: self.get("reason"),
            key,
            request: self.text.clone(),
        };
        actions::ask(&self.app, asking, Box::pin(prepare)).await
    }

    /// Leads to the action's preview.
    pub async fn preview(
        &self,
        prepare: impl Future<Output = Result<Prepared>> + Send,
    ) -> Result<Redirect> {
        Ok(page_of(&*self.ask(true, prepare).await?))
    }

    /// Starts the action without a preview. The form's random `key` makes a double click act once.
    pub async fn start(
        &self,
        prepare: impl Future<Output = Result<Prepared>> + Send,
    ) -> Result<Arc<Action>> {
        let action = self.ask(false, prepare).await?;
        action.wait(BRIEF).await;
        Ok(action)
    }
}

pub fn page_of(action: &Action) -> Redirect {
    Redirect::to(&format!("/actions/{}", action.id))
}

pub async fn show(
    app: State<Arc<App>>,
    user: Extension<User>,
    Path(id): Path<String>,
) -> Result<Page> {
    let action = app.actions.get(&id).await?;
    let standing = action.standing();
    let sample = action
        .preview
        .cases
        .as_ref()
        .filter(|_| standing.state == Phase::Previewed);
    let rows = sample.map_or(&[][..], |sample| &sample.cases);
    let page = ActionPage {
        names: crate::names::of_rows(&app, &app.monitor.live().await?.journal, rows).await,
        may_act: user.may_act,
        preview: &action.preview,
        standing,
    };
    let pace = if page.standing.state == Phase::Running {
        Pace::Fast
    } else {
        Pace::Usual
    };
    Ok(Page::new(&action.preview.title, &page)?.at(pace))
}

pub async fn confirm(Path(id): Path<String>, form: Submitted) -> Result<Redirect> {
    let action = form.app.actions.get(&id).await?;
    action
        .confirm(&form.app, &form.user, form.get("reason"))
        .await?;
    action.wait(BRIEF).await;
    Ok(page_of(&action))
}

impl ActionPage<'_> {
    fn way_back(&self) -> &'static str {
        match self.preview.page.split('/').nth(1) {
            _ if self.preview.page == "/cases" => "Back to the hospital",
            Some("cases") => "Back to the case",
            Some("routes") => "Back to the route",
            _ => "Back to the source",
        }
    }
}
